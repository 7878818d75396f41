// Group, instance, layer and RMS norm, with an epilogue after them. docs/norm.md is the reference.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kstamp/epilogue_arguments.hpp"
#include "kstamp/plan.hpp"

namespace kstamp {

/// The epilogue's `x` is `(input - mean) / sqrt(variance + eps)`, over each image's group of channels. A
/// `scale_shift` step is the affine part.
struct GroupNormDescriptor {
  DType dtype = DType::f16;
  Layout layout = Layout::channels_last;
  std::int64_t batch = 1;  ///< An upper bound: the plan runs any smaller batch too.
  std::int64_t channels = 0;
  Dims input{};             ///< One to three spatial extents.
  std::int64_t groups = 1;  ///< `channels` makes it an instance norm.
  double eps = 1e-5;
  std::vector<EpilogueStep> epilogue{};
  EpilogueOperands operands{};
  std::optional<DType> output_dtype{};  ///< Default `dtype`.
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};

  operator Problem() const;
};

using GroupNormArguments = EpilogueArguments;
using GroupNormPlan = OpPlan<GroupNormDescriptor, GroupNormArguments>;

/// Normalises over the last `axes` axes. The epilogue's channels are the last axis, and its images the first.
struct LayerNormDescriptor {
  DType dtype = DType::f16;
  Dims shape{};           ///< The first extent is an upper bound, and is not among `axes`.
  std::int64_t axes = 1;  ///< How many.
  bool rms = false;       ///< Divides by the root of the mean square, and subtracts no mean.
  double eps = 1e-5;
  std::vector<EpilogueStep> epilogue{};
  EpilogueOperands operands{};
  std::optional<DType> output_dtype{};
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};

  operator Problem() const;
};

using LayerNormArguments = EpilogueArguments;
using LayerNormPlan = OpPlan<LayerNormDescriptor, LayerNormArguments>;

}  // namespace kstamp
