#include "ops/conv/strip.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "ops/conv/mean.hpp"
#include "templates/conv/strip_grid.cuh"

namespace kstamp::detail::conv {
namespace {

// Together these keep a strip's overhang within the margin that coordinates have below 2^31.
constexpr i64 most_columns = 256;
constexpr i64 most_leap = 2048;

constexpr i64 most_threads = 512;
constexpr i64 most_stages = 8;
constexpr i64 sector_bytes = 32;
constexpr i64 line_bytes = 128;

// One SM of a data-centre GPU.
constexpr double strip_cycles_per_microsecond = 1700;
constexpr double memory_bytes_per_cycle = 12.5;
constexpr double memory_latency_cycles = 1200;
constexpr double barrier_cycles = 100;
constexpr double mean_launch_microseconds = 1.5;
constexpr i64 wanted_bytes_in_flight = 64 << 10;

void add_once(std::vector<int>& values, i64 value) {
  if (std::find(values.begin(), values.end(), value) == values.end())
    values.push_back(static_cast<int>(value));
}

/// Cuts any call's output into strips.
struct Cutter {
  bool one_dimension;
  i64 row_phases, column_phases, channel_blocks, block_ow, block_oh;

  StripGrid grid(i64 height, i64 width) const {
    const i64 across = ceil_div(ceil_div(width, column_phases), block_ow);
    const i64 length = one_dimension ? across : ceil_div(height, row_phases);
    const i64 strips = ceil_div(length, block_oh);
    return {static_cast<unsigned>(std::min(column_phases, width) * (one_dimension ? strips : across)),
            static_cast<unsigned>(one_dimension ? 1 : std::min(row_phases, height) * strips),
            static_cast<int>(ceil_div(length, strips)), false};
  }

  /// The strips of one image's block of channels.
  i64 parts(i64 depth, i64 height, i64 width) const {
    const StripGrid cut = grid(height, width);
    return depth * cut.down * cut.across;
  }

  i64 blocks(const StripGrid& grid, i64 planes) const {
    return planes * grid.down * grid.across * channel_blocks;
  }
};

Cutter cutter_of(const Geometry& g, const StripBlock& block) {
  return {g.rank == 1,    Lattice(g, 1).phases, Lattice(g, 2).phases, ceil_div(g.out_channels, block.block_n),
          block.block_ow, block.block_oh};
}

}  // namespace

Lattice::Lattice(const Geometry& g, std::size_t axis)
    : kernel(g.kernel[axis]),
      phases(g.dilation[axis] / std::gcd(g.stride[axis], g.dilation[axis])),
      step(g.stride[axis] * phases / g.dilation[axis]),
      fresh(std::min(step, kernel)) {}

StripStrategy::StripStrategy(const Geometry& geometry, const Target& target)
    : g_(geometry), target_(target), rows_(geometry, 1), columns_(geometry, 2) {}

std::string StripStrategy::strip_refusal() const {
  if (g_.input.follows[channel_axis] != 0 || g_.input.stride[channel_axis] != 1) {
    return text(
        "reads a pixel's channels together, so it needs a channels-last input with a channel stride of 1, "
        "but that stride is {}",
        g_.input.stride[channel_axis]);
  }
  for (const std::size_t axis : {1U, 2U}) {
    if (g_.stride[axis] * g_.dilation[axis] > most_leap) {
      return text("needs stride times dilation to be at most {}, but they are {} and {}", most_leap,
                  g_.stride[axis], g_.dilation[axis]);
    }
  }
  return {};
}

i64 StripStrategy::known_columns() const {
  return g_.dynamic ? 0 : std::max<i64>(ceil_div(g_.out[2], columns_.phases), 1);
}

std::vector<TileAxis> StripStrategy::strip_axes(i64 channel_unit) const {
  const i64 channels = round_up(std::max<i64>(g_.out_channels, 1), channel_unit);
  const i64 unit = std::max(channel_unit, sector_bytes / g_.element_bytes());
  const auto depth_near = [&](i64 bytes) {
    const i64 aim = bytes / g_.element_bytes();
    i64 best = aim;
    for (i64 depth = round_up(aim * 3 / 4, unit); depth <= aim * 3 / 2; depth += unit) {
      if (round_up(channels, depth) < round_up(channels, best)) best = depth;
    }
    return std::min(best, channels);
  };
  // About a cache line of each pixel; then all of a short pixel, or more lines where a row has few; then half
  // a line.
  const i64 columns = known_columns();
  const bool narrow = columns != 0 && columns <= 16;
  std::vector<int> depths;
  add_once(depths, depth_near(line_bytes));
  if (channels * g_.element_bytes() <= 3 * line_bytes) {
    add_once(depths, channels);
  } else if (narrow) {
    add_once(depths, depth_near(2 * line_bytes));
  }
  if (narrow || depths.size() == 1) add_once(depths, depth_near(line_bytes / 2));

  std::vector<int> widths;
  for (const i64 most : {32, depths.size() > 1 ? 16 : 64}) {
    add_once(widths, columns == 0 ? most : even_part(columns, most));
  }

  const i64 rows = g_.rank == 1 ? ceil_div(columns, widths.back()) : ceil_div(g_.out[1], rows_.phases);
  const i64 tallest =
      g_.dynamic ? 64 : static_cast<i64>(std::bit_ceil<std::uint64_t>(std::min<i64>(rows, 64)));
  std::vector<int> heights;
  for (const i64 height : {tallest, tallest / 2, tallest / 4, std::min<i64>(tallest / 4, 4)}) {
    add_once(heights, std::max<i64>(height, 1));
  }
  return {{"BLOCK_N", depths}, {"BLOCK_OW", widths}, {"BLOCK_OH", heights}, {"STAGES", {0}}};
}

i64 StripStrategy::copy_width(i64 block_n) const {
  return std::gcd(g_.input.vector_width(), std::gcd(g_.in_channels, block_n));
}

i64 StripStrategy::common_registers(i64 channels) const {
  const i64 words = g_.dtype == DType::f64 ? 2 : 1;
  i64 registers =
      24 + channels * words * g_.channel_values() + std::ssize(g_.pixel_operands()) * (4 + channels * words);
  if (g_.dynamic) registers += 8;
  if (g_.epilogue.transcendental_nodes() > 0) registers += 12 * words * words;
  // Narrow copies are many, and each has its address and its bounds.
  if (copy_width(g_.in_channels) * g_.element_bytes() < 16) registers += 16;
  return registers;
}

double StripStrategy::epilogue_cycles() const {
  return 0.5 + real(g_.epilogue_nodes() + 6 * static_cast<i64>(g_.epilogue.transcendental_nodes()));
}

StripBlock StripStrategy::block_of(const TileValues& tile) const {
  StripBlock block{tile[block_n_axis], tile[block_ow_axis], tile[block_oh_axis], tile[stages_axis]};
  describe(tile, block);
  return block;
}

i64 StripStrategy::stage_bytes(const StripBlock& block) const {
  return lines() * round_up(columns_.inputs(block.padded_ow) * block.pixel_bytes, 16);
}

i64 StripStrategy::shared_bytes(const StripBlock& block) const {
  const i64 filter = block.block_n * g_.taps() * g_.group_in() * g_.element_bytes();
  return block.stages * stage_bytes(block) + std::max(filter, block.scratch_bytes);
}

/// Each of an SM's four schedulers has 512 registers a lane for its own warps.
i64 StripStrategy::blocks_by_registers(const StripBlock& block) const {
  const i64 warps = std::min<i64>(4 * (512 / round_up(block.registers, 8)), 32);
  return std::min<i64>(warps / ceil_div(block.threads, 32), 16);
}

i64 StripStrategy::blocks_per_sm(const StripBlock& block) const {
  const i64 reserved = target_.shared_per_sm - target_.shared_per_block;
  return std::min(blocks_by_registers(block), target_.shared_per_sm / (shared_bytes(block) + reserved));
}

i64 StripStrategy::filter_vector(i64 block_n) const {
  const Operand& weight = g_.weight;
  i64 dense = 1;
  for (std::size_t axis = weight.stride.size(); axis-- > 0;) {
    if (weight.extent[axis] > 1 && weight.stride[axis] != dense) return 1;
    dense *= weight.extent[axis];
  }
  return std::gcd(std::min<i64>(weight.align, 16) / g_.element_bytes(),
                  std::gcd(g_.out_channels, block_n) * g_.taps() * g_.group_in());
}

double StripStrategy::cost(TileValues& tile, Rejection reject) const {
  if (tile[block_ow_axis] > most_columns) return reject("BLOCK_OW must be at most {}", most_columns);
  if (tile[stages_axis] == 1 || tile[stages_axis] > most_stages)
    return reject("STAGES must be 2 to {}", most_stages);
  if (check(tile, reject) == Rejection::impossible) return Rejection::impossible;

  StripBlock block = block_of(tile);
  if (block.registers > most_registers) {
    return reject("a thread's filter and sums need about {} registers, but it has {}", block.registers,
                  most_registers);
  }
  if (block.threads > most_threads || blocks_by_registers(block) == 0) {
    return reject("BLOCK_N x BLOCK_OW takes {} threads of about {} registers, which is more than a block has",
                  block.threads, block.registers);
  }
  if (block.stages == 0) {
    const i64 wanted = ceil_div(wanted_bytes_in_flight, blocks_by_registers(block) * stage_bytes(block));
    block.stages = std::clamp<i64>(1 + wanted, 4, most_stages);
    // Another block on the SM hides more than a deep ring does.
    while (block.stages > 2 && blocks_per_sm(block) < (block.stages > 3 ? blocks_by_registers(block) : 1)) {
      --block.stages;
    }
    tile[stages_axis] = static_cast<int>(block.stages);
  }
  if (blocks_per_sm(block) == 0) {
    return reject("{} STAGES of this tile need {} bytes of shared memory, but a block has {}", block.stages,
                  shared_bytes(block), target_.shared_per_block);
  }
  const Cutter cutter = cutter_of(g_, block);
  if (cutter.blocks(cutter.grid(g_.out[1], g_.out[2]), g_.batch * g_.out[0]) > max_int32) {
    return reject("the problem has too many strips");
  }
  return block.time_factor * microseconds(block);
}

/// Blocks run in waves, and a wave takes as long as the slowest of its instructions, its bytes, and one
/// block's chain of loads.
double StripStrategy::microseconds(const StripBlock& block) const {
  const Cutter cutter = cutter_of(g_, block);
  const StripGrid grid = cutter.grid(g_.out[1], g_.out[2]);
  // Batches within a factor of two share a tile, so that a server compiles few kernels.
  const auto batch = static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(g_.batch)));
  const i64 blocks = cutter.blocks(grid, batch * g_.out[0]);
  const double steps = grid.steps;
  const double openings =
      real(open_rows() - 1) - real(std::min(open_rows() - 1, g_.padding[1] / rows_.step)) / grid.down;

  const i64 pieces = columns_.inputs(block.block_ow) * block.block_n / copy_width(block.block_n);
  const double loader_cycles = 20 + real(lines() * (2 + 3 * ceil_div(pieces, block.threads)));
  const double warp_cycles = 200 + block.setup_cycles + steps * (block.step_cycles + loader_cycles) +
                             openings * (block.opening_cycles + loader_cycles);

  // Halos and filters mostly hit L2, as do the other halves of cache lines that a block shares.
  const i64 pixel_bytes = block.block_n * g_.element_bytes();
  const double least = g_.least_bytes() * real(batch) / real(g_.batch) / real(blocks);
  const double touched =
      real(block.block_n < g_.in_channels && pixel_bytes % line_bytes != 0 ? pixel_bytes + sector_bytes
                                                                           : pixel_bytes);
  const double moved = touched * ((steps + openings) * real(lines() * columns_.inputs(block.block_ow)) +
                                  steps * real(block.block_ow)) +
                       real(pixel_bytes * g_.taps() * g_.group_in());
  const double block_bytes = least + 0.25 * std::max(moved - least, 0.0);
  const double chain = memory_latency_cycles * (1 + (steps + openings) / real(block.stages - 1));

  const auto wave = [&](i64 count) {
    if (count == 0) return 0.0;
    const i64 together = ceil_div(count, target_.sm_count);
    const double warps = real(ceil_div(together * ceil_div(block.threads, 32), 4));
    // A scheduler with few warps idles at dependent instructions, and only other blocks hide a barrier.
    const double issue = memory_latency_cycles + (warps + 0.5) * warp_cycles +
                         (steps + openings) * barrier_cycles / real(together);
    const double memory = real(count) * block_bytes / target_.sm_count / memory_bytes_per_cycle;
    const double slowest = std::max({issue, memory, chain});
    return slowest + 0.15 * (issue + memory + chain - slowest);
  };
  const i64 resident = blocks_per_sm(block) * target_.sm_count;
  const bool ends_mean_apart = g_.mean_dtype && cutter.parts(g_.out[0], g_.out[1], g_.out[2]) > 1;
  return 2 + (ends_mean_apart ? mean_launch_microseconds : 0) +
         (real(blocks / resident) * wave(resident) + wave(blocks % resident)) / strip_cycles_per_microsecond;
}

Recipe StripStrategy::recipe(const TileValues& tile) const {
  const StripBlock block = block_of(tile);
  jit::KernelSpec spec = kernel(tile);
  const std::vector<jit::Constant> geometry = g_.constants();
  spec.constants.insert(spec.constants.begin(), geometry.begin(), geometry.end());
  stamp_tile(tile, spec);
  // The strips' height comes with the launch, so tiles that differ only in it share a kernel.
  std::erase_if(spec.constants, [](const jit::Constant& constant) { return constant.name == "BLOCK_OH"; });
  spec.constants.insert(
      spec.constants.end(),
      {int_constant("THREADS", block.threads), int_constant("BLOCKS_PER_SM", blocks_per_sm(block)),
       int_constant("SHARED_BYTES", shared_bytes(block)), int_constant("PADDED_OW", block.padded_ow),
       int_constant("PIXEL_BYTES", block.pixel_bytes),
       int_constant("FILTER_VECTOR", filter_vector(block.block_n))});
  const jit::LaunchShape shape{.block = {static_cast<std::uint32_t>(block.threads)},
                               .shared_bytes = static_cast<std::uint32_t>(shared_bytes(block)),
                               .overlap_prior = true};
  const Cutter cutter = cutter_of(g_, block);
  const auto parts_of = [cutter](const ConvParams& p) { return cutter.parts(p.out[0], p.out[1], p.out[2]); };
  const auto bind = [&g = g_, cutter, parts_of, resident = blocks_per_sm(block) * target_.sm_count](
                        const Call& call, Binding& binding) {
    const ConvParams params = g.params(call);
    StripGrid grid = cutter.grid(params.out[1], params.out[2]);
    const i64 blocks = cutter.blocks(grid, params.batch * params.out[0]);
    // Blocks that move in beside a larger grid end up spread unevenly over the SMs.
    grid.leaves_room = 2 * blocks <= resident;
    binding.set_grid(blocks);
    binding.pass(params);
    binding.pass(grid);
    binding.pass(g.mean_dtype ? mean_params(g, call, parts_of(params)) : MeanParams{});
  };
  Recipe recipe{.launches = {{std::move(spec), shape, bind}}, .precision = fixed_order(g_.dtype)};
  if (g_.mean_dtype) add_mean_of_parts(recipe, g_, cutter.parts(g_.out[0], g_.out[1], g_.out[2]), parts_of);
  return recipe;
}

}  // namespace kstamp::detail::conv
