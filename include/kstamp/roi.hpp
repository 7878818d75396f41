// RoI pool and RoI align, as torchvision defines them, and their gradients. docs/roi.md is the reference.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "kstamp/plan.hpp"

namespace kstamp {

/// `input` and `pooled` are a height and a width, or one value for both.
struct RoiPoolDescriptor {
  DType dtype = DType::f32;
  Layout layout = Layout::channels_first;
  std::int64_t batch = 1;  ///< An upper bound: the plan runs any smaller batch too.
  std::int64_t channels = 0;
  Dims input{};
  std::int64_t num_rois = 0;  ///< An upper bound too.
  Dims pooled{};
  double spatial_scale = 1;  ///< From the boxes' coordinates to feature pixels.
  bool argmax = true;
  std::string strategy{};  ///< Forces a kernel family.
  Tile tile{};             ///< Pins tile constants.
  TensorLayouts tensors{};
  std::vector<std::string> dynamic{};  ///< `{"input"}` makes the height and width upper bounds too.

  operator Problem() const;
};

struct RoiPoolArguments {
  Tensor input{};   ///< `[N, C, H, W]`, or `[N, H, W, C]` channels-last.
  Tensor rois{};    ///< `[R, 5]`, rows of (image, x1, y1, x2, y2): f64 for f64 features, else f32.
  Tensor output{};  ///< `[R, C, pooled...]`, or `[R, pooled..., C]` channels-last.
  Tensor argmax{};  ///< i32, of the output's shape: `h * W + w`, or -1. Only with the descriptor's `argmax`.

  std::array<const Tensor*, 4> slots() const { return {&input, &rois, &output, &argmax}; }
};

using RoiPoolPlan = OpPlan<RoiPoolDescriptor, RoiPoolArguments>;

/// The members that `RoiPoolDescriptor` has too mean the same here.
struct RoiAlignDescriptor {
  DType dtype = DType::f32;
  Layout layout = Layout::channels_first;
  std::int64_t batch = 1;
  std::int64_t channels = 0;
  Dims input{};
  std::int64_t num_rois = 0;
  Dims pooled{};
  double spatial_scale = 1;
  std::int64_t sampling_ratio =
      -1;                ///< Samples along each axis of a bin. If not positive, about one a pixel.
  bool aligned = false;  ///< Shifts the boxes by half a pixel, and does not widen small ones.
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};
  std::vector<std::string> dynamic{};

  operator Problem() const;
};

/// As in `RoiPoolArguments`.
struct RoiAlignArguments {
  Tensor input{};
  Tensor rois{};
  Tensor output{};

  std::array<const Tensor*, 3> slots() const { return {&input, &rois, &output}; }
};

using RoiAlignPlan = OpPlan<RoiAlignDescriptor, RoiAlignArguments>;

/// The gradient of RoI pool's input. The members describe the forward problem.
struct RoiPoolBackwardDescriptor {
  DType dtype = DType::f32;
  Layout layout = Layout::channels_first;
  std::int64_t batch = 1;
  std::int64_t channels = 0;
  Dims input{};
  std::int64_t num_rois = 0;
  Dims pooled{};
  double spatial_scale = 1;
  bool argmax = true;  ///< Ignored: the gradient always takes `argmax`.
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};
  std::vector<std::string> dynamic{};

  operator Problem() const;
};

struct RoiPoolBackwardArguments {
  Tensor grad_output{};  ///< Of the forward output's shape.
  Tensor rois{};
  Tensor argmax{};      ///< As the forward op wrote it. A value that names no pixel adds nothing.
  Tensor grad_input{};  ///< Of the forward input's shape. All of it is overwritten.

  std::array<const Tensor*, 4> slots() const { return {&grad_output, &rois, &argmax, &grad_input}; }
};

using RoiPoolBackwardPlan = OpPlan<RoiPoolBackwardDescriptor, RoiPoolBackwardArguments>;

/// The gradient of RoI align's input. The members describe the forward problem.
struct RoiAlignBackwardDescriptor {
  DType dtype = DType::f32;
  Layout layout = Layout::channels_first;
  std::int64_t batch = 1;
  std::int64_t channels = 0;
  Dims input{};
  std::int64_t num_rois = 0;
  Dims pooled{};
  double spatial_scale = 1;
  std::int64_t sampling_ratio = -1;
  bool aligned = false;
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};
  std::vector<std::string> dynamic{};

  operator Problem() const;
};

/// As in `RoiPoolBackwardArguments`.
struct RoiAlignBackwardArguments {
  Tensor grad_output{};
  Tensor rois{};
  Tensor grad_input{};

  std::array<const Tensor*, 3> slots() const { return {&grad_output, &rois, &grad_input}; }
};

using RoiAlignBackwardPlan = OpPlan<RoiAlignBackwardDescriptor, RoiAlignBackwardArguments>;

}  // namespace kstamp
