// A descriptor's list of steps: its checks, its tensors, and the expression that it spells.
#pragma once

#include <vector>

#include "kstamp/epilogue.hpp"
#include "plan/expression.hpp"

namespace kstamp::detail {

/// The name of the step that holds the user's own code. Every other step is one of `functions()`.
inline constexpr std::string_view expr_step = "expr";

/// The names of all steps.
std::vector<std::string> step_names();

/// The descriptor's fields that hold a list of steps and what is declared of its tensors.
struct StepFields {
  std::string_view steps = "epilogue";
  std::string_view operands = "operands";
};
inline constexpr StepFields prologue_fields{"prologue", "prologue_operands"};

/// A checked epilogue, or prologue, of an op whose input has the type `dtype`.
class Epilogue {
 public:
  /// Throws a `FieldError` for a wrong list or wrong `declared` operands.
  Epilogue(const std::vector<EpilogueStep>& steps, const EpilogueOperands& declared, DType dtype,
           StepFields fields = {});

  /// Its tensors, in the order in which the steps first read them.
  const std::vector<ExpressionOperand>& tensors() const { return tensors_; }
  /// The names of the tensors that one step reads.
  const std::vector<std::string>& read_by(std::size_t step) const { return read_by_[step]; }
  const Expression& expression() const { return expression_; }

 private:
  std::vector<std::vector<std::string>> read_by_;
  std::vector<ExpressionOperand> tensors_;
  Expression expression_;
};

/// Throws unless a kernel whose input has the type `dtype` can read or write a tensor of the type `other`.
void check_mixed_dtype(std::string_view field, DType other, DType dtype);

}  // namespace kstamp::detail
