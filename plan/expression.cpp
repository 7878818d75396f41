#include "plan/expression.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"
#include "templates/expression/words.cuh"

namespace kstamp::detail {
namespace {

static_assert(max_operand_words == max_epilogue_operands * pixel_operand_words);

std::string variable(Expression::Value value) {
  return value == Expression::input ? "x" : text("v{}", value);
}

std::string step_name(std::string_view prefix, std::size_t node) { return text("{}_STEP_{}", prefix, node); }

/// In hexadecimal, so that the kernel gets the very same bits.
std::string define(std::string_view name, double value) {
  return text("const X {} = static_cast<X>({:a}); ", name, value);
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
  if (!function.derived.empty()) {
    Node part{{"", {}, define("c", constants[0])}, arguments};
    for (const Function::DefaultTensor& tensor : function.tensors)
      part.code.parameters.emplace_back(tensor.name);
    part.is_per_channel = std::ranges::max(std::span(arguments).subspan(1)) <= channel_operands_;
    arguments.resize(1);
    for (const std::string_view code : function.derived) {
      part.code.text = code;
      arguments.push_back(add(part));
    }
    constants = {};
  }
  jit::Expression code{std::string(function.code), {names, names + arguments.size() - 1}};
  for (std::size_t i = 0; i < constants.size(); ++i) code.statements += define(names[i], constants[i]);
  return add({std::move(code), std::move(arguments), function.transcendental_cost});
}

Expression::Value Expression::call_code(std::string code, Value x, std::vector<std::string> operand_names) {
  std::vector<Value> arguments{x};
  for (const std::string& name : operand_names) arguments.push_back(operand(name));
  return add({{std::move(code), std::move(operand_names)}, std::move(arguments), 1});
}

Expression::Value Expression::add(Node node) {
  nodes_.push_back(std::move(node));
  channel_value_count_ = channel_values().size();
  return operands_.size() + nodes_.size();
}

std::vector<Expression::Value> Expression::channel_values() const {
  std::vector<Value> values;
  for (Value operand = 1; operand <= channel_operands_; ++operand) {
    const auto reads = [&](const Node& node) {
      return !node.is_per_channel && std::ranges::count(node.arguments, operand) > 0;
    };
    if (std::ranges::any_of(nodes_, reads)) values.push_back(operand);
  }
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (nodes_[i].is_per_channel) values.push_back(result_of(i));
  }
  return values;
}

std::size_t Expression::channel_lanes() const { return std::max<std::size_t>(channel_value_count_ | 1, 3); }

std::size_t Expression::node_count() const {
  return static_cast<std::size_t>(std::ranges::count(nodes_, false, &Node::is_per_channel));
}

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

void Expression::stamp_nodes(std::string_view prefix, const std::vector<Value>& given,
                             std::vector<jit::Constant>& constants) const {
  jit::Expression whole{variable(input)};
  for (const Value value : given) whole.parameters.push_back(variable(value));
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    constants.push_back({step_name(prefix, i), nodes_[i].code});
    if (std::ranges::count(given, result_of(i)) > 0) continue;
    std::vector<std::string> arguments;
    for (const Value argument : nodes_[i].arguments) arguments.push_back(variable(argument));
    whole.text = variable(result_of(i));
    whole.statements +=
        text("const X {} = {}::apply<X, FAST>({}); ", whole.text, step_name(prefix, i), join(arguments));
  }
  constants.push_back({std::string(prefix), std::move(whole)});
}

void Expression::stamp_code(std::string_view prefix, std::vector<jit::Constant>& constants) const {
  std::vector<Value> given(operands_.size());
  std::iota(given.begin(), given.end(), 1);
  stamp_nodes(prefix, given, constants);
}

void Expression::stamp(std::string_view prefix, DType accumulator, std::span<const std::string> strides,
                       std::vector<jit::Constant>& constants) const {
  const auto operand_type = [&](Value value, std::size_t index) {
    const ExpressionOperand& operand = operands_[value - 1];
    return text(", expression::Operand<{}, {}, {}, {}, {}>", index, to_string(operand.dtype),
                strides[value - 1], operand.broadcast == Broadcast::image_channel, first_word(value - 1));
  };
  std::vector<Value> given = channel_values();
  std::string channel_list(to_string(accumulator));
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i] <= operands_.size()) {
      channel_list += operand_type(given[i], i);
      continue;
    }
    const std::size_t node = given[i] - result_of(0);
    channel_list +=
        text(", expression::Derived<{}, {}, {}", i, to_string(accumulator), step_name(prefix, node));
    for (const Value source : std::span(nodes_[node].arguments).subspan(1))
      channel_list += operand_type(source, 0);
    channel_list += ">";
  }
  std::string pixel_list(to_string(accumulator));
  for (std::size_t i = 0; i < pixel_operands(); ++i) {
    given.push_back(1 + channel_operands_ + i);
    pixel_list += operand_type(given.back(), i);
  }
  stamp_nodes(prefix, given, constants);
  constants.push_back({text("{}_CHANNEL_OPERANDS", prefix),
                       jit::TypeName{text("expression::ChannelValues<{}>", channel_list)}});
  constants.push_back(
      {text("{}_PIXEL_OPERANDS", prefix), jit::TypeName{text("expression::PixelOperands<{}>", pixel_list)}});
  constants.push_back({text("{}_WORDS", prefix), static_cast<int>(first_word(operands_.size()))});
}

}  // namespace kstamp::detail
