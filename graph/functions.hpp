// The functions of a pointwise node.
#pragma once

#include <cstddef>
#include <string_view>

namespace kstamp::graph {

/// A comparison gives 1 or 0. `min` and `max` keep NaN, and `round` rounds halves to even.
// clang-format off
enum class Function {
  // Of one input. `identity` is a cast.
  identity, neg, abs, sign, floor, ceil, round, sqrt, exp, expm1, log, log1p, sin, cos, tan,
  asin, acos, atan, sinh, cosh, asinh, acosh, atanh, erf, tanh, softplus,
  relu, relu6, sigmoid, silu, gelu, gelu_tanh, hardswish, mish,
  // Of two. `prelu(x, slope)` is `x < 0 ? x * slope : x`.
  add, sub, mul, div, fmod, pow, min, max, prelu, less, less_equal, equal,
  // `where(condition, a, b)` is `condition != 0 ? a : b`.
  where,
  // `batch_norm(x, gamma, beta, mean, variance, eps)`, whose last input is a `Scalar`.
  batch_norm,
};
// clang-format on

struct FunctionInfo {
  std::string_view name;
  std::size_t arity;
  /// A CUDA expression of type `X`, in which `$0`, `$1` and so on stand for the inputs.
  std::string_view code;
};

const FunctionInfo& info_of(Function function);
/// Throws if there is none.
Function function_named(std::string_view name);

}  // namespace kstamp::graph
