#include "ops/conv/tma.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "ops/conv/pixel_runs.hpp"

namespace kstamp::detail::conv {
namespace {

using Element = jit::TensorMapSpec::Element;

constexpr i64 max_step = 8;
constexpr i64 max_stride_bytes = i64{1} << 40;
constexpr i64 unit_bytes = 16;

i64 upper_corner(const Geometry& g, std::size_t axis) {
  return g.padding_end[axis] - (g.kernel[axis] - 1) * g.dilation[axis];
}

/// An axis of one element has no stride, but the driver wants a valid one.
std::uint64_t stride_bytes(const Geometry& g, i64 stride) {
  return static_cast<std::uint64_t>(stride == 0 ? unit_bytes : stride * g.element_bytes());
}

jit::TensorMapSpec start_map(const Geometry& g, std::size_t rank, i64 inner_extent, const Box& box) {
  jit::TensorMapSpec spec{.element = g.element_bytes() == 2 ? Element::b16 : Element::tf32,
                          .rank = static_cast<std::uint32_t>(rank),
                          .swizzle_bytes = static_cast<std::uint32_t>(box.swizzle_bytes)};
  spec.extent[0] = static_cast<std::uint64_t>(inner_extent);
  spec.box[0] = static_cast<std::uint32_t>(box.columns);
  return spec;
}

}  // namespace

std::string tma_refusal(const Geometry& g, const Target& target) {
  if (target.compute_capability < 90)
    return text("needs sm_90 or later for TMA, but the target is {}", target.architecture());
  if (g.groups != 1) return text("takes no groups, but \"groups\" is {}", g.groups);
  return im2col_refusal(g);
}

std::string im2col_refusal(const Geometry& g) {
  if (volume(g.in) == 0) return "cannot load an empty input";
  constexpr i64 max_pixels = max_int32 - 1024;
  if (g.pixels() > max_pixels)
    return text("counts at most {} output pixels, but the problem has {}", max_pixels, g.pixels());

  const i64 bits = g.rank == 1 ? 16 : g.rank == 2 ? 8 : 5;
  const i64 corner = i64{1} << (bits - 1);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (g.stride[axis] > max_step)
      return text("takes a stride of at most {}, but this one is {}", max_step, g.stride[axis]);
    if (g.padding[axis] > corner || g.padding[axis] <= -corner || upper_corner(g, axis) < -corner ||
        upper_corner(g, axis) >= corner) {
      return text("needs TMA corners from {} to {} in {}-D, but padding and filter put them at {} and {}",
                  -corner, corner - 1, g.rank, -g.padding[axis], upper_corner(g, axis));
    }
    if (const i64 reach = (g.kernel[axis] - 1) * g.dilation[axis]; reach >= 2 * corner) {
      return text("reaches at most {} pixels past a filter's first tap in {}-D, but this filter reaches {}",
                  2 * corner - 1, g.rank, reach);
    }
  }
  return {};
}

bool tma_can_address(const Operand& operand, std::size_t inner_axis) {
  for (std::size_t axis = 0; axis < operand.stride.size(); ++axis) {
    const i64 bytes = operand.stride[axis] * operand.element_bytes;
    if (operand.extent[axis] > 1 && (bytes == 0 || bytes >= max_stride_bytes)) return false;
  }
  return operand.vector_width(inner_axis) * operand.element_bytes == unit_bytes;
}

bool has_whole_planes(const Operand& operand) {
  return operand.pixel_stride(false, false) == 1 && tma_can_address(with_rows_joined(operand), width_axis);
}

std::string planes_refusal(const Geometry& g, const Target& target) {
  if (g.groups != 1) return text("takes no groups, but \"groups\" is {}", g.groups);
  if (g.dynamic) return "takes no dynamic extents";
  if (!g.maps_pixels_one_to_one()) return "takes only a filter of one tap, with no stride or padding";
  if (!has_whole_planes(g.input))
    return "needs a channels-first input whose planes are dense and start on multiples of 16 bytes";
  return tma_refusal(g, target);
}

Repack tma_repack(const Geometry& g) {
  const bool taps_are_one_axis = g.taps() == 1 || g.weight.pixel_stride(false, false) > 0;
  return {!tma_can_address(g.input), !tma_can_address(g.weight) || !taps_are_one_axis};
}

bool is_pointwise(const Geometry& g) {
  return g.maps_pixels_one_to_one() && g.input.pixel_stride(true, g.dynamic) > 0;
}

bool is_matrix(const Geometry& g, const Operand& operand) {
  return tma_can_address(operand) && operand.pixel_stride(true, g.dynamic) > 0;
}

bool tma_can_store(const Geometry& g) {
  return g.types_allow_tma_store() && g.out_channels * g.element_bytes() % unit_bytes == 0 &&
         g.output_and_elements([&](const Operand& operand) { return is_matrix(g, operand); });
}

bool fragments_fill_sectors(const Geometry& g) {
  return lowest_bit(g.output.vector_width() | g.out_channels) >= (g.output.element_bytes == 2 ? 8 : 2);
}

Box channel_rows(const Geometry& g, i64 rows, i64 block_k) {
  return {rows, std::min(block_k, round_up(g.group_in(), unit_bytes / g.element_bytes())),
          block_k * g.element_bytes()};
}

jit::TensorMapSpec matrix_map(const Geometry& g, const Operand& operand, const ConvParams& params,
                              const Box& box) {
  jit::TensorMapSpec spec = start_map(g, 2, operand.extent[channel_axis], box);
  spec.extent[1] = static_cast<std::uint64_t>(pixels_of(params));
  spec.stride_bytes[0] = stride_bytes(g, operand.pixel_stride(true, g.dynamic));
  spec.box[1] = static_cast<std::uint32_t>(box.rows);
  return spec;
}

jit::TensorMapSpec input_map(const Geometry& g, const ConvParams& params, const Box& box) {
  return is_pointwise(g) ? matrix_map(g, g.input, params, box) : im2col_map(g, params, box);
}

jit::TensorMapSpec im2col_map(const Geometry& g, const ConvParams& params, const Box& box) {
  jit::TensorMapSpec spec = start_map(g, g.rank + 2, g.in_channels, box);
  spec.im2col_pixels = static_cast<std::uint32_t>(box.rows);
  // Corners and steps go width first, whatever cuda.h suggests.
  for (std::size_t i = 0; i < g.rank; ++i) {
    const std::size_t axis = 2 - i;
    spec.extent[i + 1] = static_cast<std::uint64_t>(params.in[axis]);
    spec.stride_bytes[i] = stride_bytes(g, params.input_strides[depth_axis + axis]);
    spec.step[i + 1] = static_cast<std::uint32_t>(g.stride[axis]);
    spec.lower_corner[i] = static_cast<std::int32_t>(-g.padding[axis]);
    spec.upper_corner[i] = static_cast<std::int32_t>(upper_corner(g, axis));
  }
  spec.extent[g.rank + 1] = static_cast<std::uint64_t>(params.batch);
  spec.stride_bytes[g.rank] = stride_bytes(g, params.input_strides[outer_axis]);
  return spec;
}

jit::TensorMapSpec weight_map(const Geometry& g, const Box& box) {
  // The taps are an axis of their own, so that a box past the last channel reads zeros and not the next tap.
  jit::TensorMapSpec spec = start_map(g, 3, g.group_in(), box);
  spec.extent[1] = static_cast<std::uint64_t>(g.taps());
  spec.extent[2] = static_cast<std::uint64_t>(g.out_channels);
  spec.stride_bytes[0] = stride_bytes(g, g.weight.pixel_stride(false, false));
  spec.stride_bytes[1] = stride_bytes(g, g.weight.stride[outer_axis]);
  spec.box[1] = 1;
  spec.box[2] = static_cast<std::uint32_t>(box.rows);
  return spec;
}

jit::TensorMapSpec planes_map(const Geometry& g, const ConvParams& params, const Triple& box) {
  jit::TensorMapSpec spec = start_map(g, 4, g.in[2], {.columns = box[2]});
  spec.extent[1] = static_cast<std::uint64_t>(g.in[1]);
  spec.extent[2] = static_cast<std::uint64_t>(g.in_channels);
  spec.extent[3] = static_cast<std::uint64_t>(params.batch);
  spec.stride_bytes = {stride_bytes(g, g.input.stride[height_axis]),
                       stride_bytes(g, g.in_channels == 1 ? 0 : g.input.stride[channel_axis]),
                       stride_bytes(g, g.input.stride[outer_axis])};
  spec.box = {spec.box[0], static_cast<std::uint32_t>(box[1]), static_cast<std::uint32_t>(box[0]), 1};
  return spec;
}

jit::TensorMapSpec patches_map(const Geometry& g, const Operand& operand, i64 batch, i64 height, i64 width,
                               const Box& box) {
  jit::TensorMapSpec spec = start_map(g, 5, operand.extent[channel_axis], box);
  for (std::size_t i = 0; i <= width_axis; ++i) {
    const std::size_t axis = width_axis - i;
    spec.extent[i + 1] = static_cast<std::uint64_t>(axis == outer_axis ? batch : operand.extent[axis]);
    spec.stride_bytes[i] = stride_bytes(g, operand.stride[axis]);
  }
  spec.box = {spec.box[0], static_cast<std::uint32_t>(width), static_cast<std::uint32_t>(height), 1, 1};
  return spec;
}

jit::TensorMapSpec spans_map(const Geometry& g, const Operand& operand, i64 batch, const Box& box) {
  const i64 channels = operand.extent[channel_axis];
  jit::TensorMapSpec spec = start_map(g, 3, operand.extent[width_axis], box);
  spec.extent[1] = static_cast<std::uint64_t>(channels);
  spec.extent[2] = static_cast<std::uint64_t>(batch);
  spec.stride_bytes[0] = stride_bytes(g, channels == 1 ? 0 : operand.stride[channel_axis]);
  spec.stride_bytes[1] = stride_bytes(g, operand.stride[outer_axis]);
  spec.box[1] = static_cast<std::uint32_t>(box.rows);
  spec.box[2] = 1;
  return spec;
}

jit::TensorMapSpec filter_rows_map(const Geometry& g, const Box& box) {
  jit::TensorMapSpec spec = start_map(g, 2, g.in_channels * g.taps(), box);
  spec.extent[1] = static_cast<std::uint64_t>(g.out_channels);
  spec.stride_bytes[0] = stride_bytes(g, g.weight.stride[outer_axis]);
  spec.box[1] = static_cast<std::uint32_t>(box.rows);
  return spec;
}

jit::TensorMapSpec output_map(const Geometry& g, const Operand& operand, const ConvParams& params,
                              const Box& box) {
  jit::TensorMapSpec spec = matrix_map(g, operand, params, box);
  if (spec.element == Element::tf32) spec.element = Element::b32;
  return spec;
}

}  // namespace kstamp::detail::conv
