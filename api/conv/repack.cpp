#include "api/conv/repack.hpp"

#include <algorithm>
#include <bit>

namespace kstamp::detail::conv {
namespace {

constexpr i64 vector_bytes = 16;
constexpr i64 threads = 256;

/// Moves the operand to `offset`, and returns the offset after it.
std::size_t pack(Operand& operand, std::size_t offset, unsigned dynamic_extents) {
  i64 stride = round_up(operand.extent[channel_axis], vector_bytes / operand.element_bytes);
  i64 multiple = stride;
  unsigned follows = 0;
  operand.stride[channel_axis] = operand.stride_multiple[channel_axis] = 1;
  operand.follows[channel_axis] = 0;
  for (std::size_t axis = width_axis + 1; axis-- > outer_axis;) {
    const bool matters = axis == outer_axis || operand.extent[axis] != 1;
    operand.stride[axis] = matters ? stride : 0;
    operand.stride_multiple[axis] = matters ? multiple : 0;
    operand.follows[axis] = matters ? follows : 0;
    stride *= operand.extent[axis];
    const unsigned bit = axis == outer_axis ? 0 : dynamic_extents & 1U << (axis - depth_axis);
    follows |= bit;
    if (bit == 0) multiple *= operand.extent[axis];
  }
  operand.align = vector_bytes;
  operand.workspace_offset = offset;
  return offset + static_cast<std::size_t>(round_up(stride * operand.element_bytes, workspace_alignment));
}

}  // namespace

Geometry add_repack(Recipe& recipe, const Geometry& geometry, Repack which) {
  if (which.output) {
    const Geometry rest = add_repack(recipe, geometry, {which.input, which.weight});
    return reversed(add_repack(recipe, reversed(rest), {.input = true}));
  }
  if (!which.input && !which.weight) return geometry;
  constexpr unsigned all_axes = 0b111;
  Geometry packed = geometry;
  std::size_t& bytes = recipe.workspace_bytes;
  if (which.weight) bytes = pack(packed.weight, bytes, 0);
  if (which.input)
    bytes = pack(packed.input, bytes, geometry.dynamic ? all_axes << (3 - geometry.rank) & all_axes : 0);

  // A warp's lanes along the pixels read one 32-byte sector of a channel.
  const i64 width = vector_bytes / geometry.element_bytes();
  const i64 vectors = ceil_div(which.input ? geometry.in_channels : geometry.group_in(), width);
  const i64 across = std::min<i64>(geometry.element_bytes(),
                                   static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(vectors))));
  const i64 unroll = std::min(ceil_div(vectors, across), 16 / width);
  const auto blocks = [=](i64 pixels, i64 channels) {
    return ceil_div(pixels, threads / across) * ceil_div(channels, width * across * unroll);
  };

  Launch launch{{jit::Template::builtin("conv/repack.cu"), "conv_repack", geometry.constants()},
                {.block = {threads}, .overlap_prior = true},
                {}};
  launch.kernel.constants.insert(launch.kernel.constants.end(),
                                 {int_constant("THREADS", threads), int_constant("LANES_ACROSS", across),
                                  int_constant("UNROLL", unroll)});
  launch.bind = [geometry, which, blocks, input_at = packed.input.workspace_offset.value_or(0),
                 weight_at = packed.weight.workspace_offset.value_or(0)](const Call& call, Binding& binding) {
    const ConvParams params = geometry.params(call);
    const i64 input_blocks =
        which.input ? blocks(params.batch * params.in[0] * params.in[1] * params.in[2], geometry.in_channels)
                    : 0;
    binding.set_grid(
        input_blocks +
        (which.weight ? blocks(geometry.out_channels * geometry.taps(), geometry.group_in()) : 0));
    binding.pass(params);
    binding.pass(call.workspace + input_at);
    binding.pass(call.workspace + weight_at);
    binding.pass(static_cast<std::uint32_t>(input_blocks));
  };
  recipe.launches.push_back(std::move(launch));
  return packed;
}

}  // namespace kstamp::detail::conv
