#include "ops/conv/repack.hpp"

#include <algorithm>

#include "ops/conv/pixel_runs.hpp"
#include "ops/conv/tile_copy.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 vector_bytes = 16;

i64 vector_of(const Operand& operand) { return vector_bytes / operand.element_bytes; }

/// `packed` is the copy of `image`.
TileCopy image_copy(const Geometry& g, const Operand& image, const Operand& packed, bool has_runs = true) {
  return TileCopy({.element_bytes = image.element_bytes,
                   .width = vector_of(image),
                   .vectors = ceil_div(packed.extent[channel_axis], vector_of(image)),
                   .transposes = has_pixels_innermost(image),
                   .run = has_runs ? pixel_run(g, with_rows_joined(image)) : 1});
}

/// Whether the weights of neighbouring output channels lie closest together, as in a transposed weight.
bool filters_adjoin(const Operand& weight) {
  for (const OperandAxis axis : {depth_axis, height_axis, width_axis, channel_axis}) {
    if (weight.extent[axis] > 1 && weight.stride[axis] <= weight.stride[outer_axis]) return false;
  }
  return weight.extent[outer_axis] > 1;
}

TileCopy weight_copy(const Geometry& g) {
  const Operand& weight = g.weight;
  const bool adjoin = filters_adjoin(weight);
  return TileCopy({.element_bytes = weight.element_bytes,
                   .width = vector_of(weight),
                   .vectors = ceil_div(g.group_in(), vector_of(weight)),
                   .transposes = adjoin || has_pixels_innermost(weight),
                   .run = adjoin ? lowest_bit(weight.vector_width(outer_axis) | g.out_channels) : 1,
                   .pixels = g.out_channels * g.taps()});
}

/// Moves the operand to `offset`, and returns the offset after it.
std::size_t pack(Operand& operand, std::size_t offset, unsigned dynamic_extents) {
  const i64 pitch = round_up(operand.extent[channel_axis], vector_of(operand));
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

void pad_groups(Geometry& g, Repack which) {
  if (which.input) {
    g.weight.extent[channel_axis] = round_up(g.group_in(), vector_of(g.input));
    g.input.extent[channel_axis] = g.in_channels = g.groups * g.weight.extent[channel_axis];
  }
  if (which.output)
    g.output.extent[channel_axis] = g.out_channels = g.groups * round_up(g.group_out(), vector_of(g.output));
}

/// The copies of one launch, each with the offset that it writes to.
struct Copies {
  std::optional<TileCopy> input{}, output{}, weight{};
  std::size_t input_at = 0, output_at = 0, weight_at = 0;
};

Launch repack_launch(const Geometry& g, Repack which, const Copies& copies) {
  Launch launch{{jit::Template::builtin("conv/repack.cu"), "conv_repack", g.constants()},
                {.block = {TileCopy::threads}, .overlap_prior = true},
                {}};
  const auto stamp = [&](std::string name, const std::optional<TileCopy>& copy) {
    launch.kernel.constants.push_back({std::move(name), copy ? copy->shape() : jit::TypeName{"void"}});
    if (copy) launch.shape.shared_bytes = std::max(launch.shape.shared_bytes, copy->shared_bytes());
  };
  stamp("INPUT_COPY", copies.input);
  stamp("OUTPUT_COPY", copies.output);
  stamp("WEIGHT_COPY", copies.weight);
  launch.kernel.constants.insert(launch.kernel.constants.end(),
                                 {{"FOLD_WIDTH", which.fold_width},
                                  {"PAD_GROUPS", which.pad_groups},
                                  {"FILTERS_ADJOIN", filters_adjoin(g.weight)}});
  launch.stage = !which.weight ? Stage::run : which.input || which.output ? Stage::both : Stage::prepare;
  launch.bind = [g, which, copies](const Call& call, Binding& binding) {
    const ConvParams params = g.params(call);
    const auto blocks = [&](const std::optional<TileCopy>& copy, Stage stage, i64 pixels) {
      return copy && overlap(call.stage, stage) ? copy->blocks(pixels) : 0;
    };
    const i64 width = which.fold_width ? params.out[2] : params.in[2];
    const i64 input_end =
        blocks(copies.input, Stage::run, params.batch * params.in[0] * params.in[1] * width);
    const i64 output_end = input_end + blocks(copies.output, Stage::run, pixels_of(params));
    binding.set_grid(output_end + blocks(copies.weight, Stage::prepare, g.out_channels * g.taps()));
    binding.pass(params);
    binding.pass(call.workspace + copies.input_at);
    binding.pass(call.workspace + copies.output_at);
    binding.pass(call.prepared + copies.weight_at);
    binding.pass(static_cast<std::uint32_t>(input_end));
    binding.pass(static_cast<std::uint32_t>(output_end));
  };
  return launch;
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
  if (!which.input && !which.weight && !which.output) return geometry;
  Geometry packed = geometry;
  if (which.fold_width) fold_width(packed);
  if (which.pad_groups) pad_groups(packed, which);
  Copies copies;
  if (which.weight) {
    copies.weight = weight_copy(geometry);
    copies.weight_at = recipe.prepared_bytes;
    recipe.prepared_bytes = pack(packed.weight, recipe.prepared_bytes, 0);
    packed.weight.is_prepared = true;
  }
  if (which.input) {
    copies.input = image_copy(geometry, geometry.input, packed.input, !which.fold_width);
    copies.input_at = recipe.workspace_bytes;
    recipe.workspace_bytes = pack(packed.input, recipe.workspace_bytes, dynamic_extents(geometry));
  }
  if (which.output) {
    copies.output = image_copy(geometry, geometry.output, packed.output);
    copies.output_at = recipe.workspace_bytes;
    recipe.workspace_bytes = pack(packed.output, recipe.workspace_bytes, dynamic_extents(geometry));
  }
  recipe.launches.push_back(repack_launch(geometry, which, copies));
  return packed;
}

Geometry after_repack(const Geometry& geometry, Repack which) {
  Recipe unused;
  return add_repack(unused, geometry, which);
}

}  // namespace kstamp::detail::conv
