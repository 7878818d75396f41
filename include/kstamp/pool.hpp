// Max, average and adaptive pooling. docs/pool.md is the reference.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "kstamp/plan.hpp"

namespace kstamp {

/// `input` has one to three extents, and sets the rank. Each other per-axis list has as many values, or one
/// value for all axes, or none for its default.
struct MaxPoolDescriptor {
  DType dtype = DType::f16;
  Layout layout = Layout::channels_last;
  std::int64_t batch = 1;  ///< An upper bound: the plan runs any smaller batch too.
  std::int64_t channels = 0;
  Dims input{};
  Dims kernel{};
  Dims stride{};                       ///< Default `kernel`.
  Dims padding{};                      ///< Default 0.
  Dims dilation{};                     ///< Default 1.
  bool ceil_mode = false;              ///< Keeps a last window that reaches past the padded input.
  std::vector<std::string> dynamic{};  ///< `{"input"}` makes the spatial extents upper bounds too.
  std::string strategy{};              ///< Forces a kernel family.
  Tile tile{};                         ///< Pins tile constants.
  TensorLayouts tensors{};
  Dims padding_end{};  ///< Default `padding`.
  Dims adaptive{};     ///< The output's extents, in place of a window: PyTorch's adaptive pooling.

  operator Problem() const;
};

/// Both are `[N, spatial..., C]`, or `[N, C, spatial...]` channels-first.
struct MaxPoolArguments {
  Tensor input{};
  Tensor output{};

  std::array<const Tensor*, 2> slots() const { return {&input, &output}; }
};

using MaxPoolPlan = OpPlan<MaxPoolDescriptor, MaxPoolArguments>;

/// The members that `MaxPoolDescriptor` has too mean the same here.
struct AvgPoolDescriptor {
  DType dtype = DType::f16;
  Layout layout = Layout::channels_last;
  std::int64_t batch = 1;
  std::int64_t channels = 0;
  Dims input{};
  Dims kernel{};
  Dims stride{};
  Dims padding{};
  Dims padding_end{};
  Dims dilation{};
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< The padding counts in the divisor.
  Dims adaptive{};
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};

  operator Problem() const;
};

using AvgPoolArguments = MaxPoolArguments;
using AvgPoolPlan = OpPlan<AvgPoolDescriptor, AvgPoolArguments>;

}  // namespace kstamp
