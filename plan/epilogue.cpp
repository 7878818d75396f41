#include "plan/epilogue.hpp"

#include <algorithm>
#include <cmath>

#include "plan/fields.hpp"
#include "plan/recipe.hpp"

namespace kstamp {
namespace {

template <class T>
ScaleShift<T> fold(std::span<const T> gamma, std::span<const T> beta, std::span<const T> mean,
                   std::span<const T> variance, double eps) {
  if (beta.size() != gamma.size() || mean.size() != gamma.size() || variance.size() != gamma.size()) {
    fail(ErrorKind::invalid_problem,
         "gamma, beta, mean and variance must be equally long, but have {}, {}, {} and {} values",
         gamma.size(), beta.size(), mean.size(), variance.size());
  }
  ScaleShift<T> folded;
  for (std::size_t channel = 0; channel < gamma.size(); ++channel) {
    const double spread = variance[channel] + eps;
    if (!(spread > 0)) {
      fail(ErrorKind::invalid_problem, "variance + eps must be positive, but is {} in channel {}", spread,
           channel);
    }
    const double scale = gamma[channel] / std::sqrt(spread);
    folded.scale.push_back(static_cast<T>(scale));
    folded.shift.push_back(static_cast<T>(beta[channel] - scale * mean[channel]));
  }
  return folded;
}

}  // namespace

std::string to_string(const EpilogueStep& step) {
  std::vector<std::string> arguments;
  for (const double constant : step.constants) arguments.push_back(text("{}", constant));
  if (!step.tensor.empty()) arguments.push_back(step.tensor);
  if (!step.expression.empty()) arguments.push_back(step.expression);
  return arguments.empty() ? step.name : text("{}({})", step.name, join(arguments));
}

ScaleShift<float> fold_batch_norm(std::span<const float> gamma, std::span<const float> beta,
                                  std::span<const float> mean, std::span<const float> variance, double eps) {
  return fold(gamma, beta, mean, variance, eps);
}

ScaleShift<double> fold_batch_norm(std::span<const double> gamma, std::span<const double> beta,
                                   std::span<const double> mean, std::span<const double> variance,
                                   double eps) {
  return fold(gamma, beta, mean, variance, eps);
}

namespace detail {
namespace {

constexpr std::size_t max_name_length = 32;
constexpr std::string_view word_characters =
    "abcdefghijklmnopqrstuvwxyz_0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
constexpr std::string_view name_characters = word_characters.substr(0, word_characters.find('A'));

void check_tensor_name(std::string_view field, const std::string& name) {
  if (name.empty() || name.size() > max_name_length || name[0] < 'a' || name[0] > 'z' ||
      name.find_first_not_of(name_characters) != std::string::npos) {
    reject_field(field,
                 "names a tensor {:?}, but a name is a lower-case letter and up to {} more, digits or "
                 "underscores",
                 name.substr(0, 2 * max_name_length), max_name_length - 1);
  }
  // The convolution's own names, the keywords of `run` in Python, and the keywords of C++.
  constexpr std::string_view taken =
      " x input weight output self stream workspace alignas alignof and and_eq asm auto bitand bitor bool "
      "break"
      " case catch char char8_t char16_t char32_t class co_await co_return co_yield compl concept const"
      " const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast else"
      " enum explicit export extern false float for friend goto if inline int long mutable namespace new"
      " noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast"
      " requires return short signed sizeof static static_assert static_cast struct switch template this"
      " thread_local throw true try typedef typeid typename union unsigned using virtual void volatile "
      "wchar_t"
      " while xor xor_eq ";
  if (taken.find(' ' + name + ' ') != std::string_view::npos)
    reject_field(field, "names a tensor {:?}, but that name is taken. Choose another.", name);
}

void check_step(const EpilogueStep& step, StepFields fields) {
  const bool is_expr = step.name == expr_step;
  const Function* function = find_function(step.name);
  if (!is_expr && function == nullptr) {
    reject_field(fields.steps, "has the unknown step {:?}. {}", step.name, suggest(step.name, step_names()));
  }
  if (const std::size_t wanted = is_expr ? 0 : function->constants; step.constants.size() != wanted)
    reject_field(fields.steps, "has {}, but {} takes {} numbers", to_string(step), step.name, wanted);
  for (const double constant : step.constants) {
    if (!std::isfinite(constant))
      reject_field(fields.steps, "has {}, but the numbers of {} must be finite", to_string(step), step.name);
  }
  if (step.name == "clamp" && step.constants[0] > step.constants[1])
    reject_field(fields.steps, "has {}, but the lower bound must come first", to_string(step));
  if (step.name == "batch_norm" && step.constants[0] < 0)
    reject_field(fields.steps, "has {}, but its eps cannot be negative", to_string(step));
  if (!step.tensor.empty()) {
    if (is_expr || function->tensors.size() != 1)
      reject_field(fields.steps, "has {}, but only a step that reads one tensor can name it",
                   to_string(step));
    check_tensor_name(fields.steps, step.tensor);
  }
  if (!is_expr && !step.expression.empty())
    reject_field(fields.steps, "has {}, but only an expr takes code", to_string(step));
  if (is_expr && step.expression.find_first_not_of(" \t\r\n") == std::string::npos)
    reject_field(fields.steps, "has an empty expr; write a CUDA expression in x, such as \"x * x\"");
}

/// Those of `names` that are words of the code, in the order in which they first appear.
std::vector<std::string> names_in(std::string_view code, const std::vector<std::string>& names) {
  std::vector<std::string> found;
  for (std::size_t at = code.find_first_of(word_characters); at != std::string_view::npos;) {
    const std::size_t end = code.find_first_not_of(word_characters, at);
    const std::string_view word = code.substr(at, end - at);
    if (std::ranges::count(names, word) > 0 && std::ranges::count(found, word) == 0) found.emplace_back(word);
    at = code.find_first_of(word_characters, end);
  }
  return found;
}

std::vector<std::vector<std::string>> tensors_read(const std::vector<EpilogueStep>& steps,
                                                   const EpilogueOperands& declared, StepFields fields) {
  std::vector<std::vector<std::string>> read(steps.size());
  std::vector<std::string> known;
  for (const auto& [name, operand] : declared) known.push_back(name);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].name == expr_step) continue;
    const Function& function = *find_function(steps[i].name);
    for (const Function::DefaultTensor& tensor : function.tensors) {
      read[i].emplace_back(steps[i].tensor.empty() ? tensor.name : steps[i].tensor);
      known.push_back(read[i].back());
    }
    for (std::size_t earlier = 0; earlier < i && !read[i].empty(); ++earlier) {
      if (steps[earlier].name != steps[i].name || read[earlier] != read[i]) continue;
      reject_field(fields.steps, "has {} twice. {}", to_string(steps[i]),
                   read[i].size() == 1
                       ? text(R"(Give the second a tensor of its own: {{"{}": "other"}}.)", function.name)
                       : "Write the second as an expr, with tensors of its own.");
    }
  }
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].name == expr_step) read[i] = names_in(steps[i].expression, known);
  }
  return read;
}

/// What is declared of a tensor, completed by the defaults of the built-in steps that read it.
ExpressionOperand resolve(const std::string& name, const EpilogueOperand& declared,
                          const std::vector<const Function::DefaultTensor*>& defaults, DType dtype,
                          StepFields fields) {
  std::optional<Broadcast> broadcast = declared.per;
  for (const Function::DefaultTensor* tensor : defaults) {
    if (!declared.per && broadcast.value_or(tensor->broadcast) != tensor->broadcast) {
      reject_field(fields.steps, R"(reads {} in steps that broadcast it differently. Set its "per" in "{}".)",
                   name, fields.operands);
    }
    broadcast = broadcast.value_or(tensor->broadcast);
  }
  if (!broadcast) {
    reject_field(fields.operands, R"(gives {} no "per". Write scalar, channel, image_channel or element.)",
                 name);
  }
  const bool is_wide = std::ranges::any_of(defaults, &Function::DefaultTensor::has_accumulator_type);
  return {name, *broadcast, declared.dtype.value_or(is_wide ? accumulator_of(dtype) : dtype)};
}

}  // namespace

std::vector<std::string> step_names() {
  std::vector<std::string> names;
  for (const Function& function : functions()) names.emplace_back(function.name);
  names.emplace_back(expr_step);
  return names;
}

void check_mixed_dtype(std::string_view field, DType other, DType dtype) {
  check_float_dtype(other, field);
  if (other == DType::f64 && dtype != DType::f64) {
    reject_field(field,
                 R"(is f64, but "dtype" is {}, which accumulates in f32. Use f32, or make "dtype" f64.)",
                 to_string(dtype));
  }
}

Epilogue::Epilogue(const std::vector<EpilogueStep>& steps, const EpilogueOperands& declared, DType dtype,
                   StepFields fields) {
  if (steps.size() > max_epilogue_steps)
    reject_field(fields.steps, "has {} steps, but may have at most {}", steps.size(), max_epilogue_steps);
  for (const EpilogueStep& step : steps) check_step(step, fields);
  for (const auto& [name, operand] : declared) {
    check_tensor_name(fields.operands, name);
    if (operand.per) check_enum(text("{}.{}.per", fields.operands, name), *operand.per, Broadcast::element);
    if (operand.dtype) check_mixed_dtype(text("{}.{}.dtype", fields.operands, name), *operand.dtype, dtype);
  }

  read_by_ = tensors_read(steps, declared, fields);
  std::vector<std::string> names;
  std::map<std::string, std::vector<const Function::DefaultTensor*>> defaults;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Function* function = find_function(steps[i].name);
    for (std::size_t j = 0; j < read_by_[i].size(); ++j) {
      const auto [entry, is_new] = defaults.try_emplace(read_by_[i][j]);
      if (is_new) names.push_back(entry->first);
      if (function != nullptr) entry->second.push_back(&function->tensors[j]);
    }
  }
  for (const auto& [name, operand] : declared) {
    if (!defaults.contains(name))
      reject_field(fields.operands,
                   "names {}, which no step of the {} reads. Use it in a step, or leave it out.", name,
                   fields.steps);
  }
  if (names.size() > max_epilogue_operands)
    reject_field(fields.steps, "reads {} tensors, but may read at most {}", names.size(),
                 max_epilogue_operands);
  for (const std::string& name : names) {
    tensors_.push_back(resolve(name, declared.contains(name) ? declared.at(name) : EpilogueOperand{},
                               defaults[name], dtype, fields));
  }

  expression_ = Expression(tensors_);
  Expression::Value x = Expression::input;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].name == expr_step) {
      x = expression_.call_code(steps[i].expression, x, read_by_[i]);
      continue;
    }
    std::vector<Expression::Value> arguments{x};
    for (const std::string& name : read_by_[i]) arguments.push_back(expression_.operand(name));
    x = expression_.call(*find_function(steps[i].name), std::move(arguments), steps[i].constants);
  }
}

}  // namespace detail
}  // namespace kstamp
