// Works out the order of direct_tiled's reduction, and its widest accesses.
#include <algorithm>

#include "ops/conv/direct_tile.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 longest_run = 32;

using AxisOrder = std::array<OperandAxis, 4>;

/// The reduction's axes, innermost first.
AxisOrder reduction_order(bool taps_innermost) {
  if (taps_innermost) return {width_axis, height_axis, depth_axis, channel_axis};
  return {channel_axis, width_axis, height_axis, depth_axis};
}

bool is_flat(const Operand& weight, const AxisOrder& order) {
  i64 inside = 1;
  for (const OperandAxis axis : order) {
    if (weight.extent[axis] > 1 && weight.stride[axis] != inside) return false;
    inside *= weight.extent[axis];
  }
  return true;
}

/// A run is some whole inner axes, times a divisor of the next.
std::vector<i64> possible_runs(const Operand& weight, const AxisOrder& order) {
  std::vector<i64> runs{1};
  i64 inside = 1;
  for (const OperandAxis axis : order) {
    const i64 extent = std::max<i64>(weight.extent[axis], 1);
    for (i64 part = 2; part <= extent && inside * part <= longest_run; ++part) {
      if (extent % part == 0) runs.push_back(inside * part);
    }
    inside *= extent;
  }
  return runs;
}

i64 aligned_elements(const Operand& operand) {
  return std::min<i64>(operand.align, 16) / operand.element_bytes;
}

/// How many pixels, counted over rows and images from a multiple of that many, are one aligned access.
i64 pixels_per_access(const Operand& operand, bool dynamic) {
  if (dynamic) return 1;
  const auto& extent = operand.extent;
  if (operand.pixel_stride(false, false) != 1) {
    return lowest_bit(operand.vector_width(width_axis) | extent[width_axis]);
  }
  return lowest_bit(
      aligned_elements(operand) | extent[depth_axis] * extent[height_axis] * extent[width_axis] |
      operand.stride_multiple[outer_axis] | (extent[channel_axis] > 1 ? operand.stride[channel_axis] : 0));
}

}  // namespace

DirectAccess::DirectAccess(const Geometry& g, const Target& target)
    : reduction(g.taps() * g.group_in()),
      taps(g.taps()),
      channel_lanes(g.channel_lanes()),
      sum_bytes(static_cast<i64>(size_of(accumulator_of(g.dtype)))) {
  const auto& stride = g.weight.stride;
  taps_innermost = g.taps() > 1 && stride[channel_axis] > std::max({stride[depth_axis], stride[height_axis],
                                                                    stride[width_axis]});
  const AxisOrder order = reduction_order(taps_innermost);
  runs = possible_runs(g.weight, order);
  padded = g.padding != Triple{} || g.padding_end != Triple{};

  // What widens to more than 16 bytes would meet bank conflicts in the stage.
  const i64 quad = 16 / sum_bytes;
  flat_weights = is_flat(g.weight, order);
  weight_vector =
      flat_weights ? lowest_bit(quad | aligned_elements(g.weight) | stride[outer_axis] | reduction) : 1;
  const bool pointwise = g.taps() == 1 && g.stride == Triple{1, 1, 1} && !padded;
  pixel_vector = pointwise ? lowest_bit(quad | pixels_per_access(g.input, g.dynamic)) : 1;
  channel_vector = taps_innermost || pixel_vector > 1 ? 1 : lowest_bit(g.input.vector_width() | g.group_in());
  // cp.async can neither widen nor transpose.
  async = target.compute_capability >= 80 && g.element_bytes() == sum_bytes && channel_vector == 1;

  along_channels = g.output.stride[channel_axis] == 1 && g.group_out() > 1;
  const auto widest = [&](const Operand& operand) {
    return along_channels ? operand.vector_width() | g.group_out() : pixels_per_access(operand, g.dynamic);
  };
  // An operand of an image and channel is one value along the pixels, so it limits no access there.
  i64 widths = widest(g.output);
  for (const Operand& operand : along_channels ? g.pixel_operands() : g.element_operands())
    widths |= widest(operand);
  output_vector = lowest_bit(widths);
}

}  // namespace kstamp::detail::conv
