#include "ops/conv/repack.hpp"

#include <algorithm>

#include "ops/conv/pixel_runs.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 vector_bytes = 16;
constexpr i64 threads = 256;
constexpr i64 thread_pixels = 4;

/// How a block's threads share the copy of an operand.
struct Copy {
  Copy(const Operand& source, i64 channels, i64 pixel_run)
      : vectors(ceil_div(channels * source.element_bytes, vector_bytes)), run(pixel_run) {
    // The rest of a warp goes along the pixels, and should read a whole sector of a channel.
    const i64 most = !has_pixels_innermost(source) ? 32 : run * source.element_bytes >= 4 ? 4 : 2;
    across = vectors <= most ? std::max<i64>(vectors, 1)
             : most <= 4     ? most
                             : ceil_div(vectors, ceil_div(vectors, most));
  }

  i64 blocks(i64 pixels) const {
    return ceil_div(pixels, threads / across * thread_pixels) * ceil_div(vectors, across);
  }

  i64 vectors, run, across;
};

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

double repack_microseconds(const Geometry& g, Repack which) {
  constexpr double launch_microseconds = 0.8;
  constexpr double bytes_per_microsecond = 2.3e6;
  if (!which.input && !which.weight && !which.output) return 0;
  const double elements = (which.input ? real(g.batch) * real(volume(g.in)) * real(g.in_channels) : 0) +
                          (which.output ? real(g.pixels()) * real(g.out_channels) : 0) +
                          (which.weight ? real(g.out_channels) * real(g.taps() * g.group_in()) : 0);
  return launch_microseconds + elements * real(g.element_bytes()) / bytes_per_microsecond;
}

Geometry add_repack(Recipe& recipe, const Geometry& geometry, Repack which) {
  if (which.output) {
    const Geometry rest = add_repack(recipe, geometry, {which.input, which.weight, false, which.fold_width});
    return reversed(add_repack(recipe, reversed(rest), {.input = true}));
  }
  if (!which.input && !which.weight) return geometry;
  Geometry packed = geometry;
  if (which.fold_width) fold_width(packed);
  if (which.weight) {
    recipe.prepared_bytes = pack(packed.weight, recipe.prepared_bytes, 0);
    packed.weight.is_prepared = true;
  }
  if (which.input)
    recipe.workspace_bytes = pack(packed.input, recipe.workspace_bytes, dynamic_extents(geometry));

  const bool has_runs = !which.fold_width && has_pixels_innermost(geometry.input);
  const Copy input(
      geometry.input, packed.in_channels,
      has_runs ? std::min(thread_pixels, pixel_run(geometry, with_rows_joined(geometry.input))) : 1);
  const Copy weight(geometry.weight, geometry.group_in(), 1);

  Launch launch{{jit::Template::builtin("conv/repack.cu"), "conv_repack", geometry.constants()},
                {.block = {threads}, .overlap_prior = true},
                {}};
  launch.kernel.constants.insert(launch.kernel.constants.end(),
                                 {int_constant("THREADS", threads),
                                  int_constant("THREAD_PIXELS", thread_pixels),
                                  int_constant("INPUT_ACROSS", which.input ? input.across : 0),
                                  int_constant("INPUT_RUN", input.run),
                                  int_constant("WEIGHT_ACROSS", which.weight ? weight.across : 0),
                                  {"FOLD_WIDTH", which.fold_width}});
  launch.stage = !which.weight ? Stage::run : which.input ? Stage::both : Stage::prepare;
  launch.bind = [geometry, which, input, weight, input_at = packed.input.workspace_offset.value_or(0),
                 weight_at = packed.weight.workspace_offset.value_or(0)](const Call& call, Binding& binding) {
    const ConvParams params = geometry.params(call);
    const i64 width = which.fold_width ? params.out[2] : params.in[2];
    const bool copies_input = which.input && overlap(call.stage, Stage::run);
    const bool copies_weight = which.weight && overlap(call.stage, Stage::prepare);
    const i64 input_blocks =
        copies_input ? input.blocks(params.batch * params.in[0] * params.in[1] * width) : 0;
    binding.set_grid(input_blocks +
                     (copies_weight ? weight.blocks(geometry.out_channels * geometry.taps()) : 0));
    binding.pass(params);
    binding.pass(call.workspace + input_at);
    binding.pass(call.prepared + weight_at);
    binding.pass(static_cast<std::uint32_t>(input_blocks));
  };
  recipe.launches.push_back(std::move(launch));
  return packed;
}

}  // namespace kstamp::detail::conv
