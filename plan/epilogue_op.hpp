// What every op with an epilogue does on the host: its fields, its slots, where its operands lie, and the
// parameters of its reference kernel.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "plan/epilogue.hpp"
#include "plan/fields.hpp"
#include "plan/signature.hpp"
#include "templates/expression/reference_params.cuh"
#include "templates/expression/words.cuh"

namespace kstamp::detail {

/// The last fields of such an op: `epilogue`, `operands`, `output_dtype`, and those that every op has.
template <class Descriptor>
void list_epilogue_fields(Fields& fields, Descriptor& d) {
  fields.epilogue(d.epilogue);
  fields.operands("operands", d.operands);
  fields.dtype("output_dtype", d.output_dtype);
  fields.common(d.strategy, d.tile, d.tensors);
}

/// For `Sku::epilogue`.
std::vector<std::string> epilogue_sku(const std::vector<EpilogueStep>& steps,
                                      std::optional<DType> output_dtype);

/// The argument that holds a tensor of a prologue.
inline std::string prologue_argument(const std::string& tensor) { return "input_" + tensor; }

/// Adds the slots that follow the input and the weight in `ConvArguments` and `EpilogueArguments`: bias,
/// scale, shift, residual, output, and the other operands. The output's images are its first axis. Returns
/// the output's slot. The tensors of a `prologue`, whose input has `in_channels`, follow the epilogue's.
std::size_t add_result_slots(Signature& signature, const Epilogue& epilogue, DType output_dtype,
                             const std::vector<Axis>& output_shape, std::size_t channel_axis,
                             std::span<const ExpressionOperand> prologue = {}, i64 in_channels = 0);

/// Throws if the output is the memory of an operand, unless that has the output's shape, strides and type. A
/// kernel reads an element of such an operand before it writes the same element, and no other.
void check_operands_in_place(const Signature& signature, const Expression& expression,
                             std::size_t output_slot, const Call& call);

/// The descriptor's own steps for templates/expression/reference.cuh, and not the expression that strategies
/// make of them. Appends the reference kernel's constants, with `prefix` before their names.
ReferenceEpilogue reference_epilogue(const std::vector<EpilogueStep>& steps, const Epilogue& epilogue,
                                     DType dtype, std::vector<jit::Constant>& constants,
                                     std::string_view prefix = {});

/// Where an expression's operands lie, for an output of any rank whose first extent alone changes from call
/// to call. They are indexed as `Expression::operands()`.
class OperandViews {
 public:
  struct View {
    std::size_t slot;
    DType dtype;
    i64 align;     ///< In bytes.
    Dims strides;  ///< Along each of the output's axes; 0 where the operand is broadcast.
  };

  OperandViews() = default;
  /// `signature` is finished, and got its results from `add_result_slots`.
  OperandViews(const Signature& signature, const Expression& expression, std::size_t output_slot,
               std::size_t channel_axis);

  const std::vector<View>& views() const { return views_; }

  /// Fills a call's words for templates/expression/operands.cuh. `axes` has the output's axis whose stride
  /// serves as that of the image, depth, height, width and channel; or -1 for a stride of 0.
  void fill_words(const Call& call, const std::array<int, 5>& axes, OperandWord* words) const;
  /// A call's parameter for templates/expression/reference.cuh.
  ReferenceOperands for_reference(const Call& call) const;

 private:
  std::vector<View> views_;
  std::size_t channel_operands_ = 0;
};

}  // namespace kstamp::detail
