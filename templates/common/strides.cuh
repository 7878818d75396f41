// The stamped strides of an image tensor or a weight.
#pragma once

#include "common/types.cuh"

// A tensor's strides in elements. A stride of -1 comes with the launch.
template <i64 OUTER_, i64 D_, i64 H_, i64 W_, i64 C_, int VECTOR_, i64 PIXEL_>
struct Strides {
  static constexpr i64 OUTER = OUTER_;  // From image to image, or between a weight's output channels.
  static constexpr i64 D = D_;
  static constexpr i64 H = H_;
  static constexpr i64 W = W_;
  static constexpr i64 C = C_;
  // This many neighbouring channels, from a multiple of it, are one aligned access. A power of two.
  static constexpr int VECTOR = VECTOR_;
  // From each pixel to the next, over rows and images too (for a weight: from each tap to the next); 0 where
  // that is no one number.
  static constexpr i64 PIXEL = PIXEL_;
};
