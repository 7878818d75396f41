// Forward convolution with a fused epilogue. docs/conv.md is the reference.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kstamp/epilogue.hpp"
#include "kstamp/plan.hpp"

namespace kstamp {

/// `input` has one to three extents, and sets the rank. Each other per-axis list has as many values, or one
/// value for all axes, or none for its default.
struct ConvDescriptor {
  DType dtype = DType::f16;
  Layout layout = Layout::channels_last;
  std::int64_t batch = 1;  ///< An upper bound: the plan runs any smaller batch too.
  std::int64_t in_channels = 0;
  std::int64_t out_channels = 0;
  Dims input{};
  Dims kernel{};
  Dims stride{};       ///< Default 1.
  Dims padding{};      ///< Default 0.
  Dims padding_end{};  ///< Default `padding`.
  Dims dilation{};     ///< Default 1.
  std::int64_t groups = 1;
  Math math = Math::exact;
  std::vector<std::string> dynamic{};  ///< `{"input"}` makes the spatial extents upper bounds too.
  std::vector<EpilogueStep> epilogue{};
  EpilogueOperands operands{};          ///< Broadcasts and types of the epilogue's tensors.
  std::optional<DType> output_dtype{};  ///< Default `dtype`.
  /// Steps that each element of the input goes through first. A tensor `gate` of theirs is the argument
  /// `input_gate`.
  std::vector<EpilogueStep> prologue{};
  EpilogueOperands prologue_operands{};
  std::optional<DType> mean_dtype{};  ///< Asks for `output_mean`, of this type.
  std::string strategy{};             ///< Forces a kernel family.
  Tile tile{};                        ///< Pins tile constants.
  TensorLayouts tensors{};

  operator Problem() const;
};

/// Give exactly the tensors that the descriptor's epilogue calls for.
struct ConvArguments {
  Tensor input{};     ///< `[N, spatial..., C]`, or `[N, C, spatial...]` channels-first.
  Tensor weight{};    ///< `[K, kernel..., C/groups]`, or `[K, C/groups, kernel...]` channels-first.
  Tensor bias{};      ///< `[K]`, by default of the input's type.
  Tensor scale{};     ///< `[K]`, by default of the accumulator's type: f64 for f64, else f32.
  Tensor shift{};     ///< As `scale`.
  Tensor residual{};  ///< The output's shape. It may be the output itself.
  Tensor output{};
  /// The epilogue's tensors that have other names than those above, in the order in which its steps first
  /// read them, and then likewise the prologue's. `Plan::arguments` lists them in that order, after the
  /// output.
  std::array<Tensor, max_epilogue_operands> operands{};
  Tensor output_mean{};  ///< `[N, K]`: the output's mean over the spatial axes, with `mean_dtype`.

  std::array<const Tensor*, 8 + max_epilogue_operands> slots() const {
    std::array<const Tensor*, 8 + max_epilogue_operands> all{&input, &weight,   &bias,  &scale,
                                                             &shift, &residual, &output};
    for (std::size_t i = 0; i < operands.size(); ++i) all[7 + i] = &operands[i];
    all.back() = &output_mean;
    return all;
  }
};

using ConvPlan = OpPlan<ConvDescriptor, ConvArguments>;

}  // namespace kstamp
