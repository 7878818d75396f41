#include "graph/onnx/host.hpp"

#include <cmath>
#include <numbers>

namespace kstamp::graph::onnx {
namespace {

Real exact_result(Function function, Real x, Real y, Real z) {
  using enum Function;
  const auto logistic = [](Real value) { return 1 / (1 + std::exp(-value)); };
  const auto soft = [](Real value) { return value > 50 ? value : std::log1p(std::exp(value)); };
  switch (function) {
  case identity: return x;
  case neg: return -x;
  case abs: return std::fabs(x);
  case sign: return x > 0 ? 1 : x < 0 ? -1 : x;
  case floor: return std::floor(x);
  case ceil: return std::ceil(x);
  case round: return std::nearbyint(x);
  case sqrt: return std::sqrt(x);
  case exp: return std::exp(x);
  case expm1: return std::expm1(x);
  case log: return std::log(x);
  case log1p: return std::log1p(x);
  case sin: return std::sin(x);
  case cos: return std::cos(x);
  case tan: return std::tan(x);
  case asin: return std::asin(x);
  case acos: return std::acos(x);
  case atan: return std::atan(x);
  case sinh: return std::sinh(x);
  case cosh: return std::cosh(x);
  case asinh: return std::asinh(x);
  case acosh: return std::acosh(x);
  case atanh: return std::atanh(x);
  case erf: return std::erf(x);
  case tanh: return std::tanh(x);
  case softplus: return soft(x);
  case relu: return x < 0 ? 0 : x;
  case relu6: return std::clamp<Real>(x, 0, 6);
  case sigmoid: return logistic(x);
  case silu: return x * logistic(x);
  case gelu: return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<Real>);
  case gelu_tanh: return x * logistic(std::sqrt(8 / std::numbers::pi_v<Real>) * (x + 0.044715L * x * x * x));
  case hardswish: return x * std::clamp<Real>(x + 3, 0, 6) / 6;
  case mish: return x * std::tanh(soft(x));
  case add: return x + y;
  case sub: return x - y;
  case mul: return x * y;
  case div: return x / y;
  case fmod: return std::fmod(x, y);
  case pow: return std::pow(x, y);
  case min: return x < y || std::isnan(x) ? x : y;
  case max: return x > y || std::isnan(x) ? x : y;
  case prelu: return x < 0 ? x * y : x;
  case less: return x < y ? 1 : 0;
  case less_equal: return x <= y ? 1 : 0;
  case equal: return x == y ? 1 : 0;
  case where: return x != 0 ? y : z;
  case Function::batch_norm: break;  // No operator is spelled with it.
  }
  return x;
}

/// Errs toward `other`, which only costs the plan its smaller batches.
BatchUse batch_use(Function function, const Number& x, const Number& y, const Number& z) {
  using enum BatchUse;
  if (x.batch == none && y.batch == none && z.batch == none) return none;
  const auto scales = [](const Number& a, const Number& b) { return a.batch == multiple && b.batch == none; };
  const auto exceeds = [&](const Number& a, const Number& b) { return scales(a, b) && b.value <= 0; };
  switch (function) {
  case Function::identity:
  case Function::abs:
  case Function::floor:
  case Function::ceil: return x.batch;
  case Function::add: return x.batch == multiple && y.batch == multiple ? multiple : other;
  case Function::mul: return scales(x, y) || scales(y, x) ? multiple : other;
  case Function::div: return scales(x, y) ? multiple : other;
  // Exporters compare a shape with -1 before they expand to it.
  case Function::less:
  case Function::less_equal:
  case Function::equal: return exceeds(x, y) || exceeds(y, x) ? none : other;
  case Function::where: return x.batch != none ? other : x.value != 0 ? y.batch : z.batch;
  default: return other;
  }
}

/// The index that is read in place of `index`, or -1 for the fill.
i64 index_within(i64 index, i64 extent, Border border) {
  if (index >= 0 && index < extent) return index;
  if (border == Border::constant || extent == 0) return -1;
  if (border == Border::edge || extent == 1) return index < 0 ? 0 : extent - 1;
  const i64 period = border == Border::wrap ? extent : 2 * (extent - 1);
  const i64 phase = index - floor_div(index, period) * period;
  return phase < extent ? phase : period - phase;
}

}  // namespace

Number evaluate(Function function, std::span<const Number> inputs, Type type, i64 batch) {
  const Number x = inputs[0], y = inputs.size() > 1 ? inputs[1] : Number{},
               z = inputs.size() > 2 ? inputs[2] : Number{};
  const Real exact = exact_result(function, x.value, y.value, z.value);
  Number result{exact, batch_use(function, x, y, z)};
  // The quotient of two large integers may round up to a whole number.
  if (function == Function::div && is_integral(type))
    result.value = (x.value - std::fmod(x.value, y.value)) / y.value;
  result.value = round_to(type, result.value);
  if (result.batch == BatchUse::multiple &&
      !(exact > 0 && result.value == exact && std::fmod(exact, static_cast<Real>(batch)) == 0))
    result.batch = BatchUse::other;
  return result;
}

Numbers gather_elements(const Numbers& source, const Offsets& offsets, Real fill) {
  std::size_t count = 1;
  for (const List& axis : offsets) count *= axis.size();
  Numbers result(count, Number{fill});
  for (std::size_t element = 0; element < count; ++element) {
    i64 at = 0;
    std::size_t rest = element;
    for (auto axis = offsets.rbegin(); axis != offsets.rend() && at >= 0; ++axis) {
      const i64 offset = (*axis)[rest % axis->size()];
      at = offset < 0 ? -1 : at + offset;
      rest /= axis->size();
    }
    if (at >= 0) result[element] = source[static_cast<std::size_t>(at)];
  }
  return result;
}

Dims dense_strides(const Dims& shape) {
  Dims strides = shape;
  i64 stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return strides;
}

Offsets offsets_of(const Resample& resample, const Dims& shape) {
  const Dims strides = dense_strides(shape);
  Offsets offsets(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (i64 i = 0; i < resample.shape[axis]; ++i) {
      const i64 wanted = floor_div(i * resample.step[axis] + resample.offset[axis], resample.divisor[axis]);
      const i64 index = index_within(wanted, shape[axis], resample.border);
      offsets[axis].push_back(index < 0 ? -1 : index * strides[axis]);
    }
  }
  return offsets;
}

}  // namespace kstamp::graph::onnx
