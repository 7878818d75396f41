// Elementwise math, activations, comparisons and casts.
#include <cmath>
#include <limits>

#include "graph/onnx/operators.hpp"

namespace kstamp::graph::onnx {
namespace {

using F = Function;

template <F function>
Value unary(Call& call) {
  return call.builder.apply(function, {call.in(0)});
}

template <F function>
Value binary(Call& call) {
  call.same_types();
  return call.builder.apply(function, {call.in(0), call.in(1)});
}

template <F function>
Value swapped(Call& call) {
  call.same_types();
  return call.builder.apply(function, {call.in(1), call.in(0)});
}

template <F function>
Value variadic(Call& call) {
  call.same_types();
  Value result = call.in(0);
  call.builder.spend(16 * std::ssize(call.inputs));
  for (std::size_t i = 1; i < call.inputs.size(); ++i)
    result = call.builder.apply(function, {result, call.in(i)});
  return result;
}

Value mean_op(Call& call) {
  return call.builder.apply(F::div, {variadic<F::add>(call), static_cast<double>(call.inputs.size())});
}

const Value& truth(const Call& call, std::size_t index) {
  const Value& value = call.in(index);
  expect(value->type == Type::boolean, "its input {} is {}, but must be bool", index, name_of(value->type));
  return value;
}

Value negated(Builder& b, const Value& x) { return b.apply(F::equal, {x, 0.0}); }

template <F function>
Value logical(Call& call) {
  return call.builder.apply(function, {truth(call, 0), truth(call, 1)});
}

Value not_op(Call& call) { return negated(call.builder, truth(call, 0)); }
Value xor_op(Call& call) { return negated(call.builder, logical<F::equal>(call)); }

Value where_op(Call& call) {
  call.same_types(1);
  return call.builder.apply(F::where, {truth(call, 0), call.in(1), call.in(2)});
}

Value is_nan_op(Call& call) {
  return negated(call.builder, call.builder.apply(F::equal, {call.floats(0), call.floats(0)}));
}

Value is_inf_op(Call& call) {
  Builder& b = call.builder;
  const Value& x = call.floats(0);
  const bool positive = call.flag("detect_positive", true), negative = call.flag("detect_negative", true);
  if (!positive && !negative) return b.apply(F::less, {x, x});
  Value probe = x;
  if (negative) probe = b.apply(positive ? F::abs : F::neg, {x});
  return b.apply(F::equal, {probe, std::numeric_limits<double>::infinity()});
}

Value mod_op(Call& call) {
  Builder& b = call.builder;
  Value rest = binary<F::fmod>(call);
  const Value& divisor = call.in(1);
  if (call.flag("fmod")) return rest;
  const Value differs =
      b.apply(F::less, {b.apply(F::mul, {b.apply(F::sign, {rest}), b.apply(F::sign, {divisor})}), 0.0});
  return b.apply(F::add, {rest, b.apply(F::where, {differs, divisor, 0.0})});
}

Value pow_op(Call& call) {
  Builder& b = call.builder;
  const Value &x = call.in(0), &y = call.in(1);
  if (y->is_fixed() && y->count() == 1 && !x->is_fixed())
    return power(b, b.reshape(x, broadcast(x->shape, y->shape)), call.read_reals(1, "exponent")[0]);
  return b.apply(F::pow,
                 {x, is_kernel_float(x->type) && !is_kernel_float(y->type) ? b.cast(y, Type::f32) : y});
}

Value reciprocal_op(Call& call) { return call.builder.apply(F::div, {1.0, call.floats(0)}); }

Value clip_op(Call& call) {
  call.same_types();
  Value result = call.in(0);
  for (const std::size_t bound : {1U, 2U}) {
    if (!call.has(bound)) continue;
    expect(call.in(bound)->count() == 1, "a bound is {}, but must be one number",
           to_string(call.in(bound)->shape));
    result =
        call.builder.apply(bound == 1 ? F::max : F::min, {result, call.builder.reshape(call.in(bound), {})});
  }
  return result;
}

Value leaky_relu_op(Call& call) {
  return call.builder.apply(F::prelu, {call.floats(0), call.real("alpha", 0.01)});
}

Value prelu_op(Call& call) {
  Value result = binary<F::prelu>(call);
  expect(result->shape == call.in(0)->shape, "the slope {} does not broadcast to the input {}",
         to_string(call.in(1)->shape), to_string(call.in(0)->shape));
  return result;
}

Value times(Builder& b, const Value& x, double factor) {
  if (factor == 1) return x;
  return b.apply(F::mul, {x, factor});
}

Value hard_sigmoid_op(Call& call) {
  Builder& b = call.builder;
  const Value line =
      b.apply(F::add, {b.apply(F::mul, {call.floats(0), call.real("alpha", 0.2)}), call.real("beta", 0.5)});
  return b.apply(F::min, {b.apply(F::max, {line, 0.0}), 1.0});
}

/// `x` where it is positive, and `alpha * expm1(x * rate)` elsewhere.
Value exponential_unit(Builder& b, const Value& x, double alpha, double rate) {
  const Value tail = times(b, b.apply(F::expm1, {times(b, x, rate)}), alpha);
  return b.apply(F::where, {b.apply(F::less, {0.0, x}), x, tail});
}

Value elu_op(Call& call) { return exponential_unit(call.builder, call.floats(0), call.real("alpha", 1), 1); }

Value celu_op(Call& call) {
  const double alpha = call.real("alpha", 1);
  expect(alpha != 0, "its alpha is 0, which it divides by");
  return exponential_unit(call.builder, call.floats(0), alpha, 1 / alpha);
}

Value selu_op(Call& call) {
  const Value unit =
      exponential_unit(call.builder, call.floats(0), call.real("alpha", 1.6732632423543772), 1);
  return times(call.builder, unit, call.real("gamma", 1.0507009873554805));
}

Value thresholded_relu_op(Call& call) {
  Builder& b = call.builder;
  return b.apply(F::where, {b.apply(F::less, {call.real("alpha", 1), call.floats(0)}), call.in(0), 0.0});
}

Value shrink_op(Call& call) {
  Builder& b = call.builder;
  const Value& x = call.floats(0);
  const double bias = call.real("bias", 0), bound = call.real("lambd", 0.5);
  const Value above = b.apply(F::where, {b.apply(F::less, {bound, x}), b.apply(F::sub, {x, bias}), 0.0});
  return b.apply(F::where, {b.apply(F::less, {x, -bound}), b.apply(F::add, {x, bias}), above});
}

Value softsign_op(Call& call) {
  Builder& b = call.builder;
  return b.apply(F::div, {call.floats(0), b.apply(F::add, {b.apply(F::abs, {call.in(0)}), 1.0})});
}

Value sigmoid_op(Call& call) {
  ValueState result = *unary<F::sigmoid>(call);
  // The sigmoid of a sigmoid cannot underflow, and a long chain of them would be freed recursively.
  if (!call.in(0)->logit) result.logit = call.in(0);
  return std::make_shared<const ValueState>(std::move(result));
}

/// Exporters write a log-sigmoid as `Log(Sigmoid(x))`, which underflows to -inf. `-softplus(-x)` does not.
Value log_op(Call& call) {
  Builder& b = call.builder;
  if (!call.in(0)->logit) return unary<F::log>(call);
  const Value x = b.reshape(call.in(0)->logit, call.in(0)->shape);
  return b.apply(F::neg, {b.apply(F::softplus, {b.apply(F::neg, {x})})});
}

Value gelu_op(Call& call) {
  const bool is_exact = call.string("approximate", "none") == "none";
  return call.builder.apply(is_exact ? F::gelu : F::gelu_tanh, {call.floats(0)});
}

Value swish_op(Call& call) {
  Builder& b = call.builder;
  const double alpha = call.real("alpha", 1);
  if (alpha == 1) return b.apply(F::silu, {call.floats(0)});
  return b.apply(F::mul, {call.floats(0), b.apply(F::sigmoid, {times(b, call.in(0), alpha)})});
}

Value cast_op(Call& call) {
  const i64 to = call.integer("to");
  expect(to > 0 && to <= max_int32, "it casts to {}, which is no element type", to);
  return call.builder.cast(call.in(0), static_cast<Type>(to));
}

Value cast_like_op(Call& call) { return call.builder.cast(call.in(0), call.in(1)->type); }

Value identity_op(Call& call) { return call.has(0) ? call.inputs[0] : call.in(0); }

Value dropout_op(Call& call) {
  if (call.has(2) && call.read_reals(2, "training_mode") != std::vector{0.0})
    refuse("it is in training mode; export the model after eval()");
  if (call.wants(1)) {
    const Value kept = Builder::constant(Type::boolean, {}, Numbers{{1}});
    const Numbers extents = call.builder.extents(call.in(0));
    const bool to_batch = !extents.empty() && extents[0].batch == BatchUse::multiple;
    call.more_results = {call.builder.expand(kept, call.in(0)->shape, to_batch)};
  }
  return call.in(0);
}

// `saturate` and `round_mode` concern only 8-bit floats, and `seed` and `ratio` only training.
constexpr Operator pointwise_table[] = {
    {"Abs", 1, "", unary<F::abs>},
    {"Acos", 1, "", unary<F::acos>},
    {"Acosh", 1, "", unary<F::acosh>},
    {"Add", 2, "", binary<F::add>},
    {"And", 2, "", logical<F::mul>},
    {"Asin", 1, "", unary<F::asin>},
    {"Asinh", 1, "", unary<F::asinh>},
    {"Atan", 1, "", unary<F::atan>},
    {"Atanh", 1, "", unary<F::atanh>},
    {"Cast", 1, "to saturate round_mode", cast_op},
    {"CastLike", 2, "saturate round_mode", cast_like_op},
    {"Ceil", 1, "", unary<F::ceil>},
    {"Celu", 1, "alpha", celu_op},
    {"Clip", 3, "", clip_op},
    {"Cos", 1, "", unary<F::cos>},
    {"Cosh", 1, "", unary<F::cosh>},
    {"Div", 2, "", binary<F::div>},
    {"Dropout", 3, "ratio seed", dropout_op},
    {"Elu", 1, "alpha", elu_op},
    {"Equal", 2, "", binary<F::equal>},
    {"Erf", 1, "", unary<F::erf>},
    {"Exp", 1, "", unary<F::exp>},
    {"Expm1", 1, "", unary<F::expm1>},
    {"Floor", 1, "", unary<F::floor>},
    {"Gelu", 1, "approximate=none|tanh", gelu_op},
    {"Greater", 2, "", swapped<F::less>},
    {"GreaterOrEqual", 2, "", swapped<F::less_equal>},
    {"HardSigmoid", 1, "alpha beta", hard_sigmoid_op},
    {"HardSwish", 1, "", unary<F::hardswish>},
    {"Identity", 1, "", identity_op},
    {"IsInf", 1, "detect_negative detect_positive", is_inf_op},
    {"IsNaN", 1, "", is_nan_op},
    {"LeakyRelu", 1, "alpha", leaky_relu_op},
    {"Less", 2, "", binary<F::less>},
    {"LessOrEqual", 2, "", binary<F::less_equal>},
    {"Log", 1, "", log_op},
    {"Log1p", 1, "", unary<F::log1p>},
    {"Max", any_number, "", variadic<F::max>},
    {"Mean", any_number, "", mean_op},
    {"Min", any_number, "", variadic<F::min>},
    {"Mish", 1, "", unary<F::mish>},
    {"Mod", 2, "fmod", mod_op},
    {"Mul", 2, "", binary<F::mul>},
    {"Neg", 1, "", unary<F::neg>},
    {"Not", 1, "", not_op},
    {"Or", 2, "", logical<F::max>},
    {"PRelu", 2, "", prelu_op},
    {"Pow", 2, "", pow_op},
    {"Reciprocal", 1, "", reciprocal_op},
    {"Relu", 1, "", unary<F::relu>},
    {"Round", 1, "", unary<F::round>},
    {"Selu", 1, "alpha gamma", selu_op},
    {"Shrink", 1, "bias lambd", shrink_op},
    {"Sigmoid", 1, "", sigmoid_op},
    {"Sign", 1, "", unary<F::sign>},
    {"Sin", 1, "", unary<F::sin>},
    {"Sinh", 1, "", unary<F::sinh>},
    {"Softplus", 1, "", unary<F::softplus>},
    {"Softsign", 1, "", softsign_op},
    {"Sqrt", 1, "", unary<F::sqrt>},
    {"Sub", 2, "", binary<F::sub>},
    {"Sum", any_number, "", variadic<F::add>},
    {"Swish", 1, "alpha", swish_op},
    {"Tan", 1, "", unary<F::tan>},
    {"Tanh", 1, "", unary<F::tanh>},
    {"ThresholdedRelu", 1, "alpha", thresholded_relu_op},
    {"Where", 3, "", where_op},
    {"Xor", 2, "", xor_op},
};

}  // namespace

Value power(Builder& builder, const Value& x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 0.5) return builder.apply(F::sqrt, {x});
  if (exponent == -0.5 || exponent == -1) return builder.apply(F::div, {1.0, power(builder, x, -exponent)});
  if (exponent != 2 && exponent != 3 && exponent != 4) return builder.apply(F::pow, {x, exponent});
  Value square = builder.apply(F::mul, {x, x});
  if (exponent == 2) return square;
  return builder.apply(F::mul, {square, exponent == 3 ? x : square});
}

std::span<const Operator> pointwise_operators() { return pointwise_table; }

}  // namespace kstamp::graph::onnx
