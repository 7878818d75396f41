#include "ops/conv_gradient/weight_split.hpp"

#include <algorithm>

#include "ops/conv_gradient/parts.hpp"

namespace kstamp::detail::conv {

i64 SplitStrategy::filling_parts(const TileValues& tile) const {
  const i64 least = !stores_in_any_order() && gains_from_reordering(g_) ? 2 : 1;
  return std::clamp<i64>(i64{tile[sm_blocks_axis]} * target_.sm_count / tiles(tile), least, max_tile_value);
}

bool SplitStrategy::worth_trying(const TileValues& tile) const {
  return tile[parts_axis] == 0 ? filling_parts(tile) > 1 : tile[sm_blocks_axis] == 1;
}

/// Each of an SM's four schedulers has 512 registers a lane for its own warps.
i64 SplitStrategy::blocks_per_sm(const SplitGrid& grid) const {
  const i64 warps = std::min<i64>(4 * (512 / round_up(grid.registers, 8)), 32);
  const i64 reserved = target_.shared_per_sm - target_.shared_per_block;
  return std::min<i64>(
      {warps * 32 / grid.threads, 16, target_.shared_per_sm / round_up(grid.shared_bytes + reserved, 256)});
}

double SplitStrategy::settle(TileValues& tile, const SplitGrid& grid, Rejection reject) const {
  if (grid.registers > most_registers) {
    return reject("a thread's share of the tile needs about {} registers, but it has {}", grid.registers,
                  most_registers);
  }
  if (blocks_per_sm(grid) == 0) {
    return reject("the tile needs {} bytes of shared memory, but a block has {}", grid.shared_bytes,
                  target_.shared_per_block);
  }
  if (tile[parts_axis] == 0) tile[parts_axis] = static_cast<int>(filling_parts(tile));
  if (grid.tiles > max_int32 / tile[parts_axis]) return reject("the problem has too many tiles");
  return 0;
}

double SplitStrategy::microseconds(const TileValues& tile, const SplitGrid& grid, i64 units, double busy,
                                   double latency, double ending) const {
  // One SM of a data-centre GPU.
  constexpr double cycles_per_microsecond = 1700;
  constexpr double memory_bytes_per_cycle = 12;
  constexpr double cache_bytes_per_cycle = 20;
  constexpr double start_latency = 2000;

  const i64 parts = parts_for(units, grid.least_units, tile[parts_axis]);
  const i64 per_sm = ceil_div(parts * grid.tiles, target_.sm_count);
  const i64 resident = blocks_per_sm(grid);
  const double each = real(ceil_div(units, parts));
  // A scheduler with few warps idles at barriers and dependent instructions.
  const auto wave = [&](i64 blocks) {
    return (real(blocks) + 1.5 * 32 / real(grid.threads)) * each * busy + real(blocks) * ending;
  };
  const double work =
      real(per_sm / resident) * wave(resident) + (per_sm % resident == 0 ? 0 : wave(per_sm % resident));
  const double chain = real(ceil_div(per_sm, resident)) * (each * latency + start_latency);
  const double memory = g_.least_bytes() / memory_bytes_per_cycle / target_.sm_count;
  const double slowest = std::max({work, chain, memory});
  double cycles = slowest + 0.2 * (work + chain + memory - slowest);
  if (tile[parts_axis] > 1) {
    const double bytes = real(parts) * real(weight_count(g_)) * real(g_.dtype == DType::f64 ? 8 : 4);
    cycles += 2 * start_latency + 2 * bytes / cache_bytes_per_cycle / target_.sm_count;
  } else if (!stores_in_any_order()) {
    cycles += scattering_microseconds(g_) * cycles_per_microsecond;
  }
  return launch_microseconds + cycles / cycles_per_microsecond;
}

void SplitStrategy::add_launches(Recipe& recipe, const Geometry& geometry, const TileValues& tile,
                                 const SplitGrid& grid, jit::KernelSpec kernel,
                                 const std::function<i64(const ConvParams&)>& units_of) const {
  const std::vector<jit::Constant> shape = geometry.constants();
  kernel.constants.insert(kernel.constants.begin(), shape.begin(), shape.end());
  stamp_tile(tile, kernel);
  const i64 most = tile[parts_axis];
  // Registers that no further block would use let more loads be in flight.
  const i64 resident = std::min(blocks_per_sm(grid), ceil_div(most * grid.tiles, target_.sm_count));
  kernel.constants.insert(kernel.constants.end(),
                          {int_constant("TILES", grid.tiles), int_constant("BLOCKS_PER_SM", resident),
                           int_constant("SHARED_BYTES", grid.shared_bytes)});

  const auto parts_of = [units_of, least = grid.least_units, most](const ConvParams& params) {
    return parts_for(units_of(params), least, most);
  };
  ConvParams largest{};
  largest.batch = g_.batch;
  for (std::size_t axis = 0; axis < 3; ++axis) largest.out[axis] = static_cast<int>(g_.out[axis]);
  const std::size_t offset = most > 1 ? reserve_parts(recipe, geometry, parts_of(largest)) : 0;

  // Blocks that start beside those that add the last call's parts would crowd onto the emptiest SMs.
  const bool bars_more_blocks = grid.needs_even_spread && most > 1 && resident <= 2;
  const i64 shared_bytes =
      std::max<i64>(grid.shared_bytes, bars_more_blocks ? target_.shared_per_sm / (resident + 1) + 1024 : 0);

  const auto bind = [g = geometry, units_of, grid, most, offset](const Call& call, Binding& binding) {
    const ConvParams params = g.params(call);
    const i64 units = units_of(params);
    const i64 parts = parts_for(units, grid.least_units, most);
    binding.set_grid(grid.tiles * parts);
    binding.pass(params);
    binding.pass(call.workspace + offset);
    binding.pass(units / parts);
    binding.pass(static_cast<std::uint32_t>(units % parts));
  };
  recipe.launches.push_back({std::move(kernel),
                             {.block = {static_cast<std::uint32_t>(grid.threads)},
                              .shared_bytes = static_cast<std::uint32_t>(shared_bytes),
                              .overlap_prior = true},
                             bind});
  if (most > 1) add_sum_of_parts(recipe, geometry, offset, most, parts_of);
}

}  // namespace kstamp::detail::conv
