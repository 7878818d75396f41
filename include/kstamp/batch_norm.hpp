// Folding an inference batch-norm on the GPU. docs/conv.md is the reference.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "kstamp/plan.hpp"

namespace kstamp {

/// `fold_batch_norm` as a plan, for statistics that lie on the GPU and may change between calls.
struct FoldBatchNormDescriptor {
  DType dtype = DType::f32;   ///< Of the four inputs.
  std::int64_t channels = 0;  ///< An upper bound: the plan runs any smaller count too.
  double eps = 1e-5;
  std::string strategy{};  ///< Forces a kernel family.
  Tile tile{};             ///< Pins tile constants.
  TensorLayouts tensors{};

  operator Problem() const;
};

/// All are `[channels]`. The outputs are the operands of a `scale_shift` step: f64 for f64, else f32.
struct FoldBatchNormArguments {
  Tensor gamma{};
  Tensor beta{};
  Tensor mean{};
  Tensor variance{};
  Tensor scale{};
  Tensor shift{};

  std::array<const Tensor*, 6> slots() const { return {&gamma, &beta, &mean, &variance, &scale, &shift}; }
};

using FoldBatchNormPlan = OpPlan<FoldBatchNormDescriptor, FoldBatchNormArguments>;

}  // namespace kstamp
