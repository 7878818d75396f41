#include "api/conv/repack.hpp"

#include <algorithm>
#include <bit>

namespace kstamp::detail::conv {
namespace {

constexpr i64 vector_bytes = 16;
constexpr i64 threads = 256;

/// Moves the operand to `offset`, and returns the offset after it.
std::size_t pack(Operand& operand, std::size_t offset, unsigned dynamic_extents) {
  const i64 pitch = round_up(operand.extent[channel_axis], vector_bytes / operand.element_bytes);
  make_dense(operand, Layout::channels_last, pitch, dynamic_extents);
  operand.workspace_offset = offset;
  return offset + room_for(operand);
}

void fold_width(Geometry& g) {
  g.input.extent[channel_axis] = g.in_channels *= g.kernel[2];
  g.input.extent[width_axis] = g.in[2] = g.out[2];
  g.kernel[2] = g.stride[2] = g.dilation[2] = 1;
  g.padding[2] = g.padding_end[2] = 0;
}

}  // namespace

unsigned dynamic_extents(const Geometry& geometry) {
  constexpr unsigned all_axes = 0b111;
  return geometry.dynamic ? all_axes << (3 - geometry.rank) & all_axes : 0;
}

void make_dense(Operand& operand, Layout layout, i64 channels, unsigned dynamic_extents) {
  const auto order = layout == Layout::channels_last
                         ? std::array{channel_axis, width_axis, height_axis, depth_axis, outer_axis}
                         : std::array{width_axis, height_axis, depth_axis, channel_axis, outer_axis};
  i64 stride = 1;
  i64 multiple = 1;
  unsigned follows = 0;
  for (const OperandAxis axis : order) {
    const bool is_spatial = axis != outer_axis && axis != channel_axis;
    const bool matters = !is_spatial || operand.extent[axis] != 1;
    operand.stride[axis] = matters ? stride : 0;
    operand.stride_multiple[axis] = matters ? multiple : 0;
    operand.follows[axis] = matters ? follows : 0;
    if (axis == outer_axis) break;
    const i64 extent = is_spatial ? operand.extent[axis] : channels;
    const unsigned bit = is_spatial ? dynamic_extents & 1U << (axis - depth_axis) : 0;
    stride *= extent;
    follows |= bit;
    if (bit == 0) multiple *= extent;
  }
  operand.align = vector_bytes;
}

std::size_t room_for(const Operand& dense) {
  return static_cast<std::size_t>(round_up(
      dense.extent[outer_axis] * dense.stride[outer_axis] * dense.element_bytes, workspace_alignment));
}

Geometry add_repack(Recipe& recipe, const Geometry& geometry, Repack which) {
  if (which.output) {
    const Geometry rest = add_repack(recipe, geometry, {which.input, which.weight, false, which.fold_width});
    return reversed(add_repack(recipe, reversed(rest), {.input = true}));
  }
  if (!which.input && !which.weight) return geometry;
  Geometry packed = geometry;
  if (which.fold_width) fold_width(packed);
  std::size_t& bytes = recipe.workspace_bytes;
  if (which.weight) bytes = pack(packed.weight, bytes, 0);
  if (which.input) bytes = pack(packed.input, bytes, dynamic_extents(geometry));

  // A warp's lanes along the pixels read one 32-byte sector of a channel.
  const i64 width = vector_bytes / geometry.element_bytes();
  const i64 vectors = ceil_div(which.input ? packed.in_channels : geometry.group_in(), width);
  const i64 across = std::min<i64>(geometry.element_bytes(),
                                   static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(vectors))));
  const i64 unroll = std::min(ceil_div(vectors, across), 16 / width);
  const auto blocks = [=](i64 pixels, i64 channels) {
    return ceil_div(pixels, threads / across) * ceil_div(channels, width * across * unroll);
  };

  Launch launch{{jit::Template::builtin("conv/repack.cu"), "conv_repack", geometry.constants()},
                {.block = {threads}, .overlap_prior = true},
                {}};
  launch.kernel.constants.insert(launch.kernel.constants.end(), {int_constant("THREADS", threads),
                                                                 int_constant("LANES_ACROSS", across),
                                                                 int_constant("UNROLL", unroll),
                                                                 {"FOLD_WIDTH", which.fold_width}});
  launch.bind = [geometry, which, blocks, channels = packed.in_channels,
                 input_at = packed.input.workspace_offset.value_or(0),
                 weight_at = packed.weight.workspace_offset.value_or(0)](const Call& call, Binding& binding) {
    const ConvParams params = geometry.params(call);
    const i64 input_blocks = which.input ? blocks(params.batch * params.in[0] * params.in[1] *
                                                      (which.fold_width ? params.out[2] : params.in[2]),
                                                  channels)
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
