// Reductions, global pools, softmax and the normalizations.
#include <cmath>
#include <limits>

#include "graph/onnx/operators.hpp"

namespace kstamp::graph::onnx {
namespace {

/// Combines an axis's halves until one element is left. This serves the host, and products.
Value halved(Builder& b, Value x, const List& axes, Function function) {
  if (x->count() == 0) refuse("its input {} has no elements", to_string(x->shape));
  for (const i64 axis : axes) {
    Values left_over;
    while (x->extent(axis) > 1) {
      const i64 half = x->extent(axis) / 2;
      if (x->extent(axis) % 2 == 1) left_over.push_back(b.slice(x, axis, {2 * half, 1, 1}));
      x = b.apply(function, {b.slice(x, axis, {0, 1, half}), b.slice(x, axis, {half, 1, half})});
    }
    for (const Value& last : left_over) x = b.apply(function, {x, last});
  }
  return x;
}

/// Half floats are widened, since their squares and partial sums may overflow.
Value widened(Builder& b, const Value& x) { return is_kernel_float(x->type) ? b.cast(x, Type::f32) : x; }

// The functions from here to `product_over` keep their axes, with an extent of 1.

template <Reduction reduction>
Value reduced(Builder& b, const Value& x, const List& axes) {
  if (axes.empty()) return x;
  if (!x->is_fixed() || (is_kernel_float(x->type) && x->count() > 16))
    return b.add(Reduce{dims_of(axes), reduction}, {x});
  if (reduction == Reduction::max) return halved(b, x, axes, Function::max);
  if (reduction == Reduction::min) return halved(b, x, axes, Function::min);
  Value sum = halved(b, widened(b, x), axes, Function::add);
  if (reduction == Reduction::mean) sum = b.apply(Function::div, {sum, real(x->count() / sum->count())});
  return b.cast(sum, x->type);
}

constexpr auto sum_over = reduced<Reduction::sum>;
constexpr auto mean_over = reduced<Reduction::mean>;
constexpr auto max_over = reduced<Reduction::max>;

Value squares_over(Builder& b, const Value& x, const List& axes) {
  return sum_over(b, power(b, widened(b, x), 2), axes);
}

Value l1_over(Builder& b, const Value& x, const List& axes) {
  return sum_over(b, b.apply(Function::abs, {widened(b, x)}), axes);
}

Value l2_over(Builder& b, const Value& x, const List& axes) {
  return b.apply(Function::sqrt, {squares_over(b, x, axes)});
}

Value log_sum_over(Builder& b, const Value& x, const List& axes) {
  return b.apply(Function::log, {sum_over(b, widened(b, x), axes)});
}

Value log_sum_exp_over(Builder& b, const Value& x, const List& axes) {
  const Value wide = widened(b, x), most = max_over(b, wide, axes);
  // Subtracting an infinite maximum would give NaN.
  const Value is_finite =
      b.apply(Function::less, {b.apply(Function::abs, {most}), std::numeric_limits<double>::infinity()});
  const Value shift = b.apply(Function::where, {is_finite, most, 0.0});
  const Value terms = b.apply(Function::exp, {b.apply(Function::sub, {wide, shift})});
  return b.apply(Function::add, {log_sum_over(b, terms, axes), shift});
}

Value product_over(Builder& b, const Value& x, const List& axes) {
  return halved(b, widened(b, x), axes, Function::mul);
}

template <Value (*over)(Builder&, const Value&, const List&)>
Value reduce_op(Call& call) {
  Builder& b = call.builder;
  const Value& x = call.in(0);
  List axes = axes_in(call.list("axes", 1).value_or(List{}), x->rank());
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = axes_from(0, x->rank());
  std::ranges::sort(axes);
  const Value result = b.cast(over(b, x, axes), x->type);
  return call.flag("keepdims", true) ? result : b.reshape(result, without_axes(result->shape, axes));
}

const Value& image_of(const Call& call) {
  const Value& x = call.floats(0);
  expect(x->rank() >= 2, "its input is {}, but needs a batch and channels", to_string(x->shape));
  return x;
}

template <Reduction reduction>
Value global_pool_op(Call& call) {
  return reduced<reduction>(call.builder, image_of(call), axes_from(2, call.in(0)->rank()));
}

Value global_lp_pool_op(Call& call) {
  Builder& b = call.builder;
  const Value& x = image_of(call);
  const double p = real(call.integer("p", 2));
  expect(p > 0, "its p is {}, but must be positive", p);
  const Value sum =
      sum_over(b, power(b, b.apply(Function::abs, {widened(b, x)}), p), axes_from(2, x->rank()));
  return b.cast(power(b, sum, 1 / p), x->type);
}

template <bool log>
Value softmax_op(Call& call) {
  const Value& x = call.floats(0);
  const bool flattens = call.opset < 13;
  const i64 axis = axis_in(call.integer("axis", flattens ? 1 : -1), x->rank());
  return call.builder.add(Softmax{dims_of(axes_from(axis, flattens ? x->rank() : axis + 1)), log}, {x});
}

Value lp_normalization_op(Call& call) {
  Builder& b = call.builder;
  const Value& x = call.floats(0);
  const List axes{axis_in(call.integer("axis", -1), x->rank())};
  const Value norm = call.integer("p", 2) == 1 ? l1_over(b, x, axes) : l2_over(b, x, axes);
  // A vector of zeros stays as it is.
  return b.apply(Function::div,
                 {x, b.apply(Function::where, {b.apply(Function::equal, {norm, 0.0}), 1.0, norm})});
}

double epsilon_of(const Call& call, double fallback = 1e-5) {
  const double epsilon = call.real("epsilon", fallback);
  expect(epsilon >= 0 && std::isfinite(epsilon), "its epsilon is {}, but must be finite and not negative",
         epsilon);
  return epsilon;
}

Value variance_over(Builder& b, const Value& x, const Value& mean, const List& axes) {
  return mean_over(b, power(b, b.apply(Function::sub, {x, mean}), 2), axes);
}

Value mean_variance_normalization_op(Call& call) {
  Builder& b = call.builder;
  const Value x = widened(b, call.floats(0));
  List axes = axes_in(call.integers("axes").value_or(List{0, 2, 3}), x->rank());
  if (axes.empty()) axes = axes_from(0, x->rank());
  const Value mean = mean_over(b, x, axes), deviation = power(b, variance_over(b, x, mean, axes), 0.5);
  const Value divisor = b.apply(Function::add, {deviation, epsilon_of(call, 1e-9)});
  return b.cast(b.apply(Function::div, {b.apply(Function::sub, {x, mean}), divisor}), call.in(0)->type);
}

/// `shift` may be null.
Value affine(Builder& b, const Value& x, const Value& scale, const Value& shift) {
  Value result = b.apply(Function::mul, {x, scale});
  if (shift) result = b.apply(Function::add, {result, shift});
  expect(result->shape == x->shape, "its scale or bias does not broadcast to {}", to_string(x->shape));
  return result;
}

Value channel_affine(Builder& b, const Value& x, const Value& scale, const Value& shift) {
  const Value factors = per_channel(b, scale, x, "scale");
  return affine(b, x, factors, per_channel(b, shift, x, "bias"));
}

/// Training mode, in which exporters write weight standardization.
Value normalized_by_batch(Call& call) {
  Builder& b = call.builder;
  const Value x = widened(b, image_of(call));
  List axes = axes_from(2, x->rank());
  axes.insert(axes.begin(), 0);
  const Value mean = mean_over(b, x, axes), variance = variance_over(b, x, mean, axes);
  if (call.wants(1) || call.wants(2)) {
    const double momentum = call.real("momentum", 0.9);
    const auto updated = [&](const Value& running, const Value& seen) {
      const Value share = b.apply(Function::mul, {b.reshape(seen, running->shape), 1 - momentum});
      return b.apply(Function::add, {b.apply(Function::mul, {running, momentum}), share});
    };
    call.more_results = {updated(call.in(3), mean), updated(call.in(4), variance)};
  }
  const Value deviation = power(b, b.apply(Function::add, {variance, epsilon_of(call)}), 0.5);
  const Value y = b.apply(Function::div, {b.apply(Function::sub, {x, mean}), deviation});
  return b.cast(channel_affine(b, y, call.in(1), call.in(2)), call.in(0)->type);
}

Value batch_normalization_op(Call& call) {
  Builder& b = call.builder;
  for (std::size_t i = 2; i <= 4; ++i) {
    expect(call.floats(i)->shape == call.floats(1)->shape,
           "its scale, bias, mean and variance must have one shape, but are {} and {}",
           to_string(call.in(1)->shape), to_string(call.in(i)->shape));
  }
  // Before opset 14, the statistics among its results are what marks training.
  if (call.flag("training_mode", call.opset < 14 && call.wanted.size() > 1)) return normalized_by_batch(call);
  const auto in_f32 = [&](Function function, const std::vector<Operand>& operands) {
    return b.apply(function, operands, Type::f32);
  };
  const Value epsilon = Builder::constant(Type::f32, {}, Numbers{{epsilon_of(call)}});
  const Value scale = in_f32(
      Function::div, {call.in(1), in_f32(Function::sqrt, {in_f32(Function::add, {call.in(4), epsilon})})});
  const Value shift = in_f32(Function::sub, {call.in(2), in_f32(Function::mul, {call.in(3), scale})});
  return channel_affine(b, call.floats(0), scale, shift);
}

Value group_normalized(const Call& call, i64 groups) {
  Builder& b = call.builder;
  const Value& x = image_of(call);
  Dims image = x->shape;
  if (x->rank() == 2 || x->rank() == 6) image = {image[0], image[1], count_of(without_axes(image, {0, 1}))};
  return b.reshape(b.add(GroupNorm{groups, epsilon_of(call)}, {b.reshape(x, image)}), x->shape);
}

Value instance_normalization_op(Call& call) {
  return channel_affine(call.builder, group_normalized(call, image_of(call)->extent(1)), call.floats(1),
                        call.floats(2));
}

Value group_normalization_op(Call& call) {
  Builder& b = call.builder;
  const i64 groups = call.integer("num_groups");
  const Value y = group_normalized(call, groups);
  // Before opset 21, the scale and bias have a value for each group.
  const auto for_channels = [&](const Value& vector) {
    if (call.opset >= 21 || vector->shape != Dims{groups}) return vector;
    return b.reshape(b.expand(b.reshape(vector, {groups, 1}), {groups, y->extent(1) / groups}),
                     {y->extent(1)});
  };
  const Value scale = for_channels(call.floats(1));
  return channel_affine(b, y, scale, for_channels(call.floats(2)));
}

Value layer_normalization_op(Call& call) {
  Builder& b = call.builder;
  const Value& x = call.floats(0);
  const List axes = axes_from(axis_in(call.integer("axis", -1), x->rank()), x->rank());
  if (call.wants(1) || call.wants(2)) {
    const Value wide = widened(b, x), mean = mean_over(b, wide, axes);
    const Value variance = b.apply(Function::add, {variance_over(b, wide, mean, axes), epsilon_of(call)});
    call.more_results = {mean, power(b, variance, -0.5)};
  }
  const Value y = b.add(LayerNorm{std::ssize(axes), epsilon_of(call)}, {x});
  return affine(b, y, call.floats(1), call.has(2) ? call.floats(2) : nullptr);
}

Value rms_normalization_op(Call& call) {
  Builder& b = call.builder;
  const Value& x = call.floats(0);
  const i64 axes = x->rank() - axis_in(call.integer("axis", -1), x->rank());
  const Value y = b.add(LayerNorm{axes, epsilon_of(call), true}, {x});
  return affine(b, b.cast(y, call.floats(1)->type), call.in(1), nullptr);
}

constexpr std::string_view reduce_attributes = "axes keepdims noop_with_empty_axes";

constexpr Operator reduction_table[] = {
    {"BatchNormalization", 5, "epsilon momentum training_mode", batch_normalization_op},
    {"GlobalAveragePool", 1, "", global_pool_op<Reduction::mean>},
    {"GlobalLpPool", 1, "p", global_lp_pool_op},
    {"GlobalMaxPool", 1, "", global_pool_op<Reduction::max>},
    {"GroupNormalization", 3, "epsilon num_groups stash_type=1", group_normalization_op},
    {"InstanceNormalization", 3, "epsilon", instance_normalization_op},
    {"LayerNormalization", 3, "axis epsilon stash_type=1", layer_normalization_op},
    {"LogSoftmax", 1, "axis", softmax_op<true>},
    {"LpNormalization", 1, "axis p=1|2", lp_normalization_op},
    {"MeanVarianceNormalization", 1, "axes epsilon", mean_variance_normalization_op},
    {"RMSNormalization", 2, "axis epsilon stash_type=1", rms_normalization_op},
    {"ReduceL1", 2, reduce_attributes, reduce_op<l1_over>},
    {"ReduceL2", 2, reduce_attributes, reduce_op<l2_over>},
    {"ReduceLogSum", 2, reduce_attributes, reduce_op<log_sum_over>},
    {"ReduceLogSumExp", 2, reduce_attributes, reduce_op<log_sum_exp_over>},
    {"ReduceMax", 2, reduce_attributes, reduce_op<max_over>},
    {"ReduceMean", 2, reduce_attributes, reduce_op<mean_over>},
    {"ReduceMin", 2, reduce_attributes, reduce_op<reduced<Reduction::min>>},
    {"ReduceProd", 2, reduce_attributes, reduce_op<product_over>},
    {"ReduceSum", 2, reduce_attributes, reduce_op<sum_over>},
    {"ReduceSumSquare", 2, reduce_attributes, reduce_op<squares_over>},
    {"Softmax", 1, "axis", softmax_op<false>},
};

}  // namespace

std::span<const Operator> reduction_operators() { return reduction_table; }

}  // namespace kstamp::graph::onnx
