#include "plan/expression.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "templates/expression/words.cuh"

namespace kstamp::detail {
namespace {

static_assert(max_operand_words == max_epilogue_operands * pixel_operand_words);

std::string variable(Expression::Value value) {
  return value == Expression::input ? "x" : text("v{}", value);
}

}  // namespace

Expression::Expression(std::vector<ExpressionOperand> operands) : operands_(std::move(operands)) {
  std::ranges::stable_sort(operands_, {}, [](const ExpressionOperand& operand) {
    return std::max(operand.broadcast, Broadcast::channel);
  });
  for (const ExpressionOperand& operand : operands_) channel_operands_ += operand.is_pixel_operand() ? 0 : 1;
}

Expression::Value Expression::operand(std::string_view name) const {
  return 1 +
         static_cast<Value>(std::ranges::find(operands_, name, &ExpressionOperand::name) - operands_.begin());
}

Expression::Value Expression::call(const Function& function, std::vector<Value> arguments,
                                   std::span<const double> constants) {
  constexpr const char* names[] = {"a", "b"};
  jit::Expression code{std::string(function.code), {names, names + function.tensors.size()}};
  // Hexadecimal, so that the kernel gets the very same bits.
  for (std::size_t i = 0; i < constants.size(); ++i)
    code.statements += text("const X {} = static_cast<X>({:a}); ", names[i], constants[i]);
  return add({std::move(code), std::move(arguments), function.transcendental_cost});
}

Expression::Value Expression::call_code(std::string code, Value x, std::vector<std::string> operand_names) {
  std::vector<Value> arguments{x};
  for (const std::string& name : operand_names) arguments.push_back(operand(name));
  return add({{std::move(code), std::move(operand_names)}, std::move(arguments), 1});
}

Expression::Value Expression::add(Node node) {
  nodes_.push_back(std::move(node));
  return operands_.size() + nodes_.size();
}

std::size_t Expression::channel_lanes() const { return std::max<std::size_t>(channel_operands_ | 1, 3); }

std::size_t Expression::first_word(std::size_t operand) const {
  const std::size_t of_channels = std::min(operand, channel_operands_);
  return of_channels + (operand - of_channels) * pixel_operand_words;
}

std::size_t Expression::transcendental_nodes() const {
  return static_cast<std::size_t>(
      std::ranges::count_if(nodes_, [](const Node& node) { return node.transcendental_cost > 0; }));
}

int Expression::transcendental_cost() const {
  int total = 0;
  for (const Node& node : nodes_) total += node.transcendental_cost;
  return total;
}

void Expression::stamp_code(std::string_view prefix, std::vector<jit::Constant>& constants) const {
  jit::Expression whole{variable(input)};
  for (std::size_t i = 0; i < operands_.size(); ++i) whole.parameters.push_back(variable(1 + i));
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const std::string name = text("{}_STEP_{}", prefix, i);
    constants.push_back({name, nodes_[i].code});
    std::vector<std::string> arguments;
    for (const Value argument : nodes_[i].arguments) arguments.push_back(variable(argument));
    whole.text = variable(1 + operands_.size() + i);
    whole.statements += text("const X {} = {}::apply<X, FAST>({}); ", whole.text, name, join(arguments));
  }
  constants.push_back({std::string(prefix), std::move(whole)});
}

void Expression::stamp(std::string_view prefix, DType accumulator, std::span<const std::string> strides,
                       std::vector<jit::Constant>& constants) const {
  std::string channel_list(to_string(accumulator));
  std::string pixel_list = channel_list;
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const ExpressionOperand& operand = operands_[i];
    (operand.is_pixel_operand() ? pixel_list : channel_list) += text(
        ", expression::Operand<{}, {}, {}, {}, {}>", operand.is_pixel_operand() ? i - channel_operands_ : i,
        to_string(operand.dtype), strides[i], operand.broadcast == Broadcast::image_channel, first_word(i));
  }
  stamp_code(prefix, constants);
  constants.push_back({text("{}_CHANNEL_OPERANDS", prefix),
                       jit::TypeName{text("expression::ChannelValues<{}>", channel_list)}});
  constants.push_back(
      {text("{}_PIXEL_OPERANDS", prefix), jit::TypeName{text("expression::PixelOperands<{}>", pixel_list)}});
  constants.push_back({text("{}_WORDS", prefix), static_cast<int>(first_word(operands_.size()))});
}

}  // namespace kstamp::detail
