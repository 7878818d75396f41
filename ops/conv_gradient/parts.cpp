#include "ops/conv_gradient/parts.hpp"

#include <algorithm>
#include <bit>

namespace kstamp::detail::conv {
namespace {

constexpr i64 sum_threads = 256;
constexpr i64 most_threads = 1024;
constexpr i64 least_read_bytes = 32;
constexpr i64 loads_in_flight = 8;  // Of one thread.

i64 accumulator_bytes(const Geometry& g) { return static_cast<i64>(size_of(accumulator_of(g.dtype))); }

/// Whether the gradient is a dense `[out channel][channel][tap]`, which is not the order of the parts.
bool has_taps_innermost(const Geometry& g) {
  i64 inside = 1;
  for (const OperandAxis axis : {width_axis, height_axis, depth_axis, channel_axis, outer_axis}) {
    if (g.weight.extent[axis] > 1 && g.weight.stride[axis] != inside) return false;
    inside *= g.weight.extent[axis];
  }
  return g.taps() > 1 && g.group_in() > 1;
}

/// How the threads of templates/conv_gradient/sum_of_parts.cu share the work.
struct Summing {
  Summing(const Geometry& g, i64 most_parts)
      : width(std::min(16 / accumulator_bytes(g), lowest_bit(weight_count(g)))),
        sharers(std::min<i64>(32, static_cast<i64>(std::bit_ceil(
                                      static_cast<std::uint64_t>(ceil_div(most_parts, loads_in_flight)))))),
        columns(sum_threads / sharers) {
    if (!has_taps_innermost(g)) return;
    const i64 channels = lowest_bit(width | g.group_in() | g.weight.align / g.element_bytes());
    // A block takes every tap of as many channels as suit its size, and at least of a sector of them.
    i64 vectors = std::max<i64>(least_read_bytes / accumulator_bytes(g) / channels, 1);
    if (vectors * g.taps() * sharers > most_threads) return;
    while (2 * vectors * g.taps() * sharers <= most_threads / 2) vectors *= 2;
    reorders = true;
    width = channels;
    columns = vectors * g.taps();
  }

  i64 width, sharers, columns;
  bool reorders = false;
};

}  // namespace

double scattering_microseconds(const Geometry& g) {
  constexpr double sectors_per_microsecond = 8.5e4;
  const double sectors = std::min(real(g.taps() * g.element_bytes()) / 16, 1.0) * real(weight_count(g));
  return has_taps_innermost(g) ? sectors / sectors_per_microsecond : 0;
}

bool gains_from_reordering(const Geometry& g) {
  constexpr double launch_microseconds = 1.5;
  constexpr double bytes_per_microsecond = 1.56e6;
  const double reordering =
      launch_microseconds + real(weight_count(g)) * real(accumulator_bytes(g)) / bytes_per_microsecond;
  return scattering_microseconds(g) > reordering && Summing(g, 1).reorders;
}

std::size_t reserve_parts(Recipe& recipe, const Geometry& g, i64 most_parts) {
  const std::size_t offset = recipe.workspace_bytes;
  recipe.workspace_bytes += static_cast<std::size_t>(
      round_up(most_parts * weight_count(g) * accumulator_bytes(g), workspace_alignment));
  return offset;
}

void add_sum_of_parts(Recipe& recipe, const Geometry& g, std::size_t offset, i64 most_parts,
                      std::function<i64(const ConvParams&)> parts_of) {
  const Summing sum(g, most_parts);
  const i64 threads = sum.columns * sum.sharers;
  const i64 shared_bytes = sum.sharers > 1 || sum.reorders ? threads * sum.width * accumulator_bytes(g) : 0;

  Launch launch{{jit::Template::builtin("conv_gradient/sum_of_parts.cu"), "conv_sum_of_parts", g.constants()},
                {.block = {static_cast<std::uint32_t>(threads)},
                 .shared_bytes = static_cast<std::uint32_t>(shared_bytes),
                 .overlap_prior = true},
                {}};
  launch.kernel.constants.insert(launch.kernel.constants.end(),
                                 {int_constant("THREADS", threads),
                                  int_constant("WIDTH", sum.width),
                                  int_constant("SHARERS", sum.sharers),
                                  int_constant("TURNS", ceil_div(most_parts, sum.sharers)),
                                  {"REORDERS", sum.reorders}});
  launch.bind = [g, offset, blocks = ceil_div(weight_count(g) / sum.width, sum.columns),
                 parts_of = std::move(parts_of)](const Call& call, Binding& binding) {
    binding.set_grid(blocks);
    binding.pass(call.workspace + offset);
    binding.pass(call.data[g.weight.slot]);
    binding.pass(static_cast<int>(parts_of(g.params(call))));
  };
  recipe.launches.push_back(std::move(launch));
}

}  // namespace kstamp::detail::conv
