// The gradients of a convolution. docs/conv_backward.md is the reference.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "kstamp/plan.hpp"

namespace kstamp {

/// The gradient of the input, which is also the transposed convolution. The members that `ConvDescriptor` has
/// too describe the forward problem.
struct ConvBackwardDataDescriptor {
  DType dtype = DType::f16;
  Layout layout = Layout::channels_last;
  std::int64_t batch = 1;
  std::int64_t in_channels = 0;
  std::int64_t out_channels = 0;
  Dims input{};
  Dims kernel{};
  Dims stride{};
  Dims padding{};
  Dims padding_end{};
  Dims dilation{};
  std::int64_t groups = 1;
  Math math = Math::exact;
  std::vector<std::string> dynamic{};
  bool bias = false;  ///< Adds a transposed convolution's bias to `grad_input`.
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};

  operator Problem() const;
};

/// A gradient has the shape of the tensor of `ConvArguments` that it is for.
struct ConvBackwardDataArguments {
  Tensor grad_output{};
  Tensor weight{};
  Tensor bias{};        ///< `[in_channels]`. Only with the descriptor's `bias`.
  Tensor grad_input{};  ///< Overwritten.

  std::array<const Tensor*, 4> slots() const { return {&grad_output, &weight, &bias, &grad_input}; }
};

using ConvBackwardDataPlan = OpPlan<ConvBackwardDataDescriptor, ConvBackwardDataArguments>;

/// The gradient of the weight. The members describe the forward problem, as those of `ConvDescriptor` do.
struct ConvBackwardWeightDescriptor {
  DType dtype = DType::f16;
  Layout layout = Layout::channels_last;
  std::int64_t batch = 1;
  std::int64_t in_channels = 0;
  std::int64_t out_channels = 0;
  Dims input{};
  Dims kernel{};
  Dims stride{};
  Dims padding{};
  Dims padding_end{};
  Dims dilation{};
  std::int64_t groups = 1;
  Math math = Math::exact;
  std::vector<std::string> dynamic{};
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};

  operator Problem() const;
};

struct ConvBackwardWeightArguments {
  Tensor input{};
  Tensor grad_output{};
  Tensor grad_weight{};  ///< Overwritten.

  std::array<const Tensor*, 3> slots() const { return {&input, &grad_output, &grad_weight}; }
};

using ConvBackwardWeightPlan = OpPlan<ConvBackwardWeightDescriptor, ConvBackwardWeightArguments>;

}  // namespace kstamp
