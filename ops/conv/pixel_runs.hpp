// Operands whose pixels, and not their channels, are neighbours in memory.
#pragma once

#include "ops/conv/geometry.hpp"

namespace kstamp::detail::conv {

/// Whether a pixel is nearer to the next than a channel is.
inline bool has_pixels_innermost(const Operand& operand) {
  for (const OperandAxis axis : {width_axis, height_axis, depth_axis}) {
    if (operand.extent[axis] > 1)
      return operand.extent[channel_axis] == 1 || operand.stride[axis] < operand.stride[channel_axis];
  }
  return false;
}

/// An operand of fixed extents with each image as one row, if its pixels follow each other with no gap.
inline Operand with_rows_joined(Operand operand) {
  if (operand.pixel_stride(false, false) != 1) return operand;
  for (const OperandAxis axis : {depth_axis, height_axis}) {
    operand.extent[width_axis] *= operand.extent[axis];
    operand.extent[axis] = 1;
    operand.stride[axis] = operand.stride_multiple[axis] = 0;
  }
  operand.stride[width_axis] = operand.stride_multiple[width_axis] = 1;
  return operand;
}

/// How many pixels of a row, from a multiple of that many, are one aligned access that ends within the row.
inline i64 pixel_run(const Geometry& g, const Operand& operand) {
  return g.dynamic ? 1 : lowest_bit(operand.vector_width(width_axis) | operand.extent[width_axis]);
}

}  // namespace kstamp::detail::conv
