// Pooling and resize as their strategies see them. A strategy refers to its problem and its target.
#pragma once

#include <memory>

#include "ops/pool/images.hpp"
#include "templates/pool/reference_params.cuh"

namespace kstamp::detail::pool {

struct Pooling {
  /// Its `padding_end` includes what `ceil_mode` adds.
  Geometry geometry{};
  bool is_max = true;
  /// Set where the windows differ in size. The geometry's kernel is then the largest of them.
  bool is_adaptive = false;
  bool counts_padding = true;
  conv::Triple padding_end{};  ///< The descriptor's own.

  double least_bytes() const;
};

struct Resizing {
  Geometry geometry{};
  ResizeMaps maps{};  ///< In their lowest terms.

  /// The inputs that one output reads along an axis.
  i64 taps(std::size_t axis) const { return maps.divisor[axis] > 1 ? 2 : 1; }
  double least_bytes() const;
};

std::unique_ptr<Strategy> make_direct(const Pooling& pooling, const Target& target);
std::unique_ptr<Strategy> make_direct(const Resizing& resizing, const Target& target);

}  // namespace kstamp::detail::pool
