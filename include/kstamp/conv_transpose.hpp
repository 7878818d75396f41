// Transposed convolution with a fused epilogue. docs/conv_transpose.md is the reference.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kstamp/conv.hpp"
#include "kstamp/epilogue.hpp"
#include "kstamp/plan.hpp"

namespace kstamp {

/// The members mean what they do in `torch.nn.ConvTranspose2d`, and take values as in `ConvDescriptor`.
/// `weight` is `[in_channels, kernel..., out_channels/groups]`, or channels-first
/// `[in_channels, out_channels/groups, kernel...]`.
struct ConvTransposeDescriptor {
  DType dtype = DType::f16;
  Layout layout = Layout::channels_last;
  std::int64_t batch = 1;  ///< An upper bound: the plan runs any smaller batch too.
  std::int64_t in_channels = 0;
  std::int64_t out_channels = 0;
  Dims input{};
  Dims kernel{};
  Dims stride{};          ///< Default 1.
  Dims padding{};         ///< Cropped from the start of the output. Default 0.
  Dims padding_end{};     ///< Cropped from its end. Default `padding`.
  Dims output_padding{};  ///< Added to its end. Default 0.
  Dims dilation{};        ///< Default 1.
  std::int64_t groups = 1;
  Math math = Math::exact;
  std::vector<EpilogueStep> epilogue{};
  EpilogueOperands operands{};
  std::optional<DType> output_dtype{};  ///< Default `dtype`.
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};

  operator Problem() const;
};

using ConvTransposeArguments = ConvArguments;
using ConvTransposePlan = OpPlan<ConvTransposeDescriptor, ConvTransposeArguments>;

}  // namespace kstamp
