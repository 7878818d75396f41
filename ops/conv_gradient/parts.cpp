#include "ops/conv_gradient/parts.hpp"

#include <algorithm>
#include <bit>

namespace kstamp::detail::conv {
namespace {

constexpr i64 sum_threads = 256;
constexpr i64 loads_in_flight = 8;  // Of one thread.

i64 accumulator_bytes(const Geometry& g) { return static_cast<i64>(size_of(accumulator_of(g.dtype))); }

}  // namespace

std::size_t reserve_parts(Recipe& recipe, const Geometry& g, i64 most_parts) {
  const std::size_t offset = recipe.workspace_bytes;
  recipe.workspace_bytes += static_cast<std::size_t>(
      round_up(most_parts * weight_count(g) * accumulator_bytes(g), workspace_alignment));
  return offset;
}

void add_sum_of_parts(Recipe& recipe, const Geometry& g, std::size_t offset, i64 most_parts,
                      std::function<i64(const ConvParams&)> parts_of) {
  const i64 count = weight_count(g);
  const i64 width = std::min(16 / accumulator_bytes(g), lowest_bit(count));
  const i64 sharers = std::min<i64>(
      32, static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(ceil_div(most_parts, loads_in_flight)))));
  const i64 shared_bytes = sharers > 1 ? sum_threads * width * accumulator_bytes(g) : 0;

  Launch launch{{jit::Template::builtin("conv_gradient/sum_of_parts.cu"), "conv_sum_of_parts", g.constants()},
                {.block = {sum_threads},
                 .shared_bytes = static_cast<std::uint32_t>(shared_bytes),
                 .overlap_prior = true},
                {}};
  launch.kernel.constants.insert(
      launch.kernel.constants.end(),
      {int_constant("THREADS", sum_threads), int_constant("WIDTH", width), int_constant("SHARERS", sharers),
       int_constant("TURNS", ceil_div(most_parts, sharers))});
  launch.bind = [g, offset, blocks = ceil_div(count / width, sum_threads / sharers),
                 parts_of = std::move(parts_of)](const Call& call, Binding& binding) {
    binding.set_grid(blocks);
    binding.pass(call.workspace + offset);
    binding.pass(call.data[g.weight.slot]);
    binding.pass(static_cast<int>(parts_of(g.params(call))));
  };
  recipe.launches.push_back(std::move(launch));
}

}  // namespace kstamp::detail::conv
