// Bilinear resize. docs/resize.md is the reference.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "kstamp/plan.hpp"

namespace kstamp {

/// Linear interpolation along each of one to three spatial axes, with no antialiasing.
///
/// Along an axis, output index `i` samples the input at `(i * step + offset) / divisor`, clamped to its first
/// and last index. With none of the three, they are those of `torch.nn.functional.interpolate`.
struct ResizeDescriptor {
  DType dtype = DType::f16;
  Layout layout = Layout::channels_last;
  std::int64_t batch = 1;  ///< An upper bound: the plan runs any smaller batch too.
  std::int64_t channels = 0;
  Dims input{};
  Dims output{};
  bool align_corners = false;
  Dims step{};
  Dims offset{};
  Dims divisor{};
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};

  operator Problem() const;
};

/// Both are `[N, spatial..., C]`, or `[N, C, spatial...]` channels-first.
struct ResizeArguments {
  Tensor input{};
  Tensor output{};

  std::array<const Tensor*, 2> slots() const { return {&input, &output}; }
};

using ResizePlan = OpPlan<ResizeDescriptor, ResizeArguments>;

}  // namespace kstamp
