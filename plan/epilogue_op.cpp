#include "plan/epilogue_op.hpp"

#include <algorithm>
#include <cstring>

#include "plan/recipe.hpp"

namespace kstamp::detail {
namespace {

static_assert(ReferenceEpilogue::max_steps == max_epilogue_steps);
static_assert(ReferenceEpilogue::max_operands == max_epilogue_operands);
static_assert(ReferenceOperands::max_rank == Dims::max_rank);

/// The output's axes that an operand has too, in the operand's order.
std::vector<std::size_t> broadcast_axes(Broadcast broadcast, std::size_t rank, std::size_t channel_axis) {
  switch (broadcast) {
  case Broadcast::scalar: return {};
  case Broadcast::channel: return {channel_axis};
  case Broadcast::image_channel: return {0, channel_axis};
  case Broadcast::element: break;
  }
  std::vector<std::size_t> all(rank);
  for (std::size_t axis = 0; axis < rank; ++axis) all[axis] = axis;
  return all;
}

std::size_t operand_slot(const Signature& signature, const std::string& name) {
  const std::vector<Slot>& slots = signature.slots();
  const auto is_it = [&](const Slot& slot) { return slot.used && slot.name == name; };
  return static_cast<std::size_t>(std::ranges::find_if(slots, is_it) - slots.begin());
}

void check_operand_in_place(const ExpressionOperand& operand, const Argument& tensor,
                            const Argument& output) {
  if (operand.broadcast != Broadcast::element) {
    fail(ErrorKind::invalid_problem,
         "{} is the same memory as output, which only a tensor of the output's shape may be", tensor.name);
  }
  if (tensor.strides != output.strides) {
    fail(ErrorKind::invalid_problem, "{} is the same memory as output, so it must have the same strides",
         tensor.name);
  }
  if (tensor.dtype != output.dtype) {
    fail(ErrorKind::invalid_problem, "{} is the same memory as output, so it must be {} too, but is {}",
         tensor.name, to_string(output.dtype), to_string(tensor.dtype));
  }
}

}  // namespace

std::vector<std::string> epilogue_sku(const std::vector<EpilogueStep>& steps,
                                      std::optional<DType> output_dtype) {
  std::vector<std::string> words;
  words.reserve(steps.size() + 1);
  for (const EpilogueStep& step : steps) words.push_back(to_string(step));
  if (output_dtype) words.push_back(text("to({})", to_string(*output_dtype)));
  return words;
}

std::size_t add_result_slots(Signature& signature, const Epilogue& epilogue, DType output_dtype,
                             const std::vector<Axis>& output_shape, std::size_t channel_axis,
                             std::span<const ExpressionOperand> prologue, i64 in_channels) {
  const auto add = [&](const ExpressionOperand& tensor, const std::vector<Axis>& whole) {
    if (tensor.broadcast == Broadcast::image_channel && channel_axis == 0) {
      reject_field("epilogue", "reads {} for each image and channel, but the output has only one axis",
                   tensor.name);
    }
    std::vector<Axis> shape;
    for (const std::size_t axis : broadcast_axes(tensor.broadcast, whole.size(), channel_axis))
      shape.push_back(whole[axis]);
    if (shape.empty()) shape.push_back(fixed(1));
    signature.add(tensor.name, Signature::input, tensor.dtype, shape);
  };
  std::vector<ExpressionOperand> tensors = epilogue.tensors();
  for (const std::string_view name : {"bias", "scale", "shift", "residual"}) {
    const auto found = std::ranges::find(tensors, name, &ExpressionOperand::name);
    if (found == tensors.end()) {
      signature.add_unused(name);
    } else {
      add(*found, output_shape);
      tensors.erase(found);
    }
  }
  const std::size_t output_slot = signature.slots().size();
  signature.add("output", Signature::output, output_dtype, output_shape);
  for (const ExpressionOperand& tensor : tensors) add(tensor, output_shape);
  std::vector<Axis> input_shape = output_shape;
  for (ExpressionOperand tensor : prologue) {
    input_shape[channel_axis] = fixed(in_channels);
    tensor.name = prologue_argument(tensor.name);
    add(tensor, input_shape);
  }
  for (std::size_t i = tensors.size() + prologue.size(); i < max_epilogue_operands; ++i)
    signature.add_unused(text("operands[{}]", i));
  return output_slot;
}

void check_operands_in_place(const Signature& signature, const Expression& expression,
                             std::size_t output_slot, const Call& call) {
  if (expression.operands().empty()) return;
  for (std::size_t slot = 0; slot < signature.slots().size(); ++slot) {
    if (call.data[slot] != call.data[output_slot] || slot == output_slot) continue;
    const Argument& tensor = signature.slot(slot).argument;
    const auto operand = std::ranges::find(expression.operands(), tensor.name, &ExpressionOperand::name);
    if (operand != expression.operands().end())
      check_operand_in_place(*operand, tensor, signature.slot(output_slot).argument);
  }
}

ReferenceEpilogue reference_epilogue(const std::vector<EpilogueStep>& steps, const Epilogue& epilogue,
                                     DType dtype, std::vector<jit::Constant>& constants,
                                     std::string_view prefix) {
  const Expression& expression = epilogue.expression();
  ReferenceEpilogue e{};
  for (std::size_t i = 0; i < expression.operands().size(); ++i) {
    const ExpressionOperand& tensor = expression.operands()[i];
    e.operands[e.operand_count++] = {static_cast<int>(tensor.dtype),
                                     static_cast<int>(expression.first_word(i)), -1};
  }
  std::vector<std::string> codes;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const EpilogueStep& given = steps[i];
    ReferenceEpilogue::Step& step = e.steps[e.step_count++];
    std::memcpy(&step.tag, given.name.data(), std::min(given.name.size(), sizeof step.tag));
    std::ranges::copy(given.constants, step.constants);
    std::vector<std::string> arguments{text("{}EXPRESSION_{}", prefix, codes.size())};
    for (std::size_t j = 0; j < epilogue.read_by(i).size(); ++j) {
      const std::size_t operand = expression.operand(epilogue.read_by(i)[j]) - 1;
      step.operand_mask |= 1U << operand;
      if (j < std::size(step.operands)) step.operands[j] = static_cast<unsigned char>(operand);
      arguments.push_back(std::to_string(operand));
    }
    if (given.name != expr_step) continue;
    constants.push_back({arguments[0], jit::Expression{given.expression, epilogue.read_by(i)}});
    codes.push_back(text("UserCode<{}>", join(arguments)));
  }
  codes.insert(codes.begin(), type_of(codes.empty() ? DType::f32 : accumulator_of(dtype)).text);
  constants.push_back({text("{}EXPRESSIONS", prefix), jit::TypeName{text("UserCodes<{}>", join(codes))}});
  return e;
}

OperandViews::OperandViews(const Signature& signature, const Expression& expression, std::size_t output_slot,
                           std::size_t channel_axis)
    : channel_operands_(expression.channel_operands()) {
  const std::size_t rank = signature.slot(output_slot).argument.shape.size();
  for (const ExpressionOperand& operand : expression.operands()) {
    const std::size_t slot = operand_slot(signature, operand.name);
    const Argument& argument = signature.slot(slot).argument;
    View view{slot, argument.dtype, argument.align, {}};
    while (view.strides.size() < rank) view.strides.push_back(0);
    const std::vector<std::size_t> axes = broadcast_axes(operand.broadcast, rank, channel_axis);
    for (std::size_t own = 0; own < axes.size(); ++own) view.strides[axes[own]] = argument.strides[own];
    views_.push_back(view);
  }
}

void OperandViews::fill_words(const Call& call, const std::array<int, 5>& axes, OperandWord* words) const {
  for (std::size_t i = 0; i < views_.size(); ++i) {
    (words++)->address = call.data[views_[i].slot];
    if (i < channel_operands_) continue;
    for (const int axis : axes)
      (words++)->stride = axis < 0 ? 0 : views_[i].strides[static_cast<std::size_t>(axis)];
  }
}

ReferenceOperands OperandViews::for_reference(const Call& call) const {
  ReferenceOperands operands{};
  for (std::size_t i = 0; i < views_.size(); ++i) {
    operands.address[i] = call.data[views_[i].slot];
    std::ranges::copy(views_[i].strides, operands.strides[i]);
  }
  return operands;
}

}  // namespace kstamp::detail
