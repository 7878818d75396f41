// Any elementwise expression over broadcast and strided tensors, which is also cast, copy, permute, pad and
// nearest resize. docs/pointwise.md is the reference.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kstamp/epilogue_arguments.hpp"
#include "kstamp/plan.hpp"

namespace kstamp {

/// What is read outside the input: a constant, the nearest edge, the mirror image, or the other end.
enum class Border { constant, edge, reflect, wrap };

/// The epilogue's `x` is `input`. Its channels are the last axis, and its images the first.
///
/// Along an axis, output index `i` reads input index `floor((i * step + offset) / divisor)`. With none of the
/// three, that is PyTorch's nearest resize from `input` to `shape`. An `offset` alone pads or crops. Each
/// list has a value for every axis, and must leave the first axis as it is.
struct PointwiseDescriptor {
  DType dtype = DType::f16;  ///< The input's. An integer type needs `output_dtype`.
  Dims shape{};              ///< The output's. The first extent is an upper bound.
  Dims input{};              ///< The input's shape. Default `shape`; the first extent must be the same.
  Dims step{};
  Dims offset{};
  Dims divisor{};
  Border border = Border::constant;
  double fill = 0;  ///< The value of a `constant` border, which is rounded to `dtype`.
  std::vector<EpilogueStep> epilogue{};
  EpilogueOperands operands{};
  std::optional<DType> output_dtype{};  ///< Default `dtype`.
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};

  operator Problem() const;
};

using PointwiseArguments = EpilogueArguments;
using PointwisePlan = OpPlan<PointwiseDescriptor, PointwiseArguments>;

}  // namespace kstamp
