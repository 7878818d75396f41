// Mean, sum, max, min, sum of squares and softmax over axes. docs/reduce.md is the reference.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "kstamp/epilogue_arguments.hpp"
#include "kstamp/plan.hpp"

namespace kstamp {

enum class Reduction { sum, mean, max, min, sum_of_squares };

/// The output has the input's rank, with an extent of 1 on each of `axes`. The epilogue's channels are the
/// last axis, and its images the first.
struct ReduceDescriptor {
  DType dtype = DType::f16;
  Dims shape{};  ///< The input's. The first extent is an upper bound, unless that axis is reduced.
  Dims axes{};   ///< Any of them, in any order.
  Reduction reduction = Reduction::mean;
  std::vector<EpilogueStep> epilogue{};
  EpilogueOperands operands{};
  std::optional<DType> output_dtype{};  ///< Default `dtype`.
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};

  operator Problem() const;
};

using ReduceArguments = EpilogueArguments;
using ReducePlan = OpPlan<ReduceDescriptor, ReduceArguments>;

struct SoftmaxDescriptor {
  DType dtype = DType::f16;
  Dims shape{};  ///< The first extent is an upper bound, unless it is among `axes`.
  Dims axes{};
  bool log = false;
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};

  operator Problem() const;
};

struct SoftmaxArguments {
  Tensor input{};
  Tensor output{};  ///< It may be the input itself.

  std::array<const Tensor*, 2> slots() const { return {&input, &output}; }
};

using SoftmaxPlan = OpPlan<SoftmaxDescriptor, SoftmaxArguments>;

}  // namespace kstamp
