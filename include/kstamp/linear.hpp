// A linear layer with a fused epilogue. docs/linear.md is the reference.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kstamp/conv.hpp"
#include "kstamp/epilogue.hpp"
#include "kstamp/plan.hpp"

namespace kstamp {

/// `input` is `[rows..., in_features]`, `weight` `[out_features, in_features]`, and `output`
/// `[rows..., out_features]`. The epilogue's channels are the last axis, and its images the first.
struct LinearDescriptor {
  DType dtype = DType::f16;
  Dims rows{};  ///< One to four extents. The first is an upper bound.
  std::int64_t in_features = 0;
  std::int64_t out_features = 0;
  Math math = Math::exact;
  std::vector<EpilogueStep> epilogue{};
  EpilogueOperands operands{};
  std::optional<DType> output_dtype{};  ///< Default `dtype`.
  std::vector<EpilogueStep> prologue{};
  EpilogueOperands prologue_operands{};
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};

  operator Problem() const;
};

using LinearArguments = ConvArguments;
using LinearPlan = OpPlan<LinearDescriptor, LinearArguments>;

}  // namespace kstamp
