// The code of the graph's functions in a pointwise kernel, and the check's bounds around jumps and
// infinities.
#include <cmath>
#include <limits>

#include "graph/functions.hpp"
#include "kstamp/pointwise.hpp"
#include "tests/support/expected.hpp"

namespace kstamp::test {
namespace {

using graph::Function;
constexpr int function_count = static_cast<int>(Function::where) + 1;
constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

double by_definition(Function function, double x, double b, double c) {
  const double normal_cdf = std::erfc(-x / std::sqrt(2.0)) / 2;
  const double softplus = std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  const bool has_nan = std::isnan(x) || std::isnan(b);
  switch (function) {
  case Function::identity: return x;
  case Function::neg: return -x;
  case Function::abs: return std::abs(x);
  case Function::sign: return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x);
  case Function::floor: return std::floor(x);
  case Function::ceil: return std::ceil(x);
  case Function::round: return std::isinf(x) ? x : x - std::remainder(x, 1.0);
  case Function::sqrt: return std::sqrt(x);
  case Function::exp: return std::exp(x);
  case Function::expm1: return std::expm1(x);
  case Function::log: return std::log(x);
  case Function::sin: return std::sin(x);
  case Function::cos: return std::cos(x);
  case Function::log1p: return std::log1p(x);
  case Function::tan: return std::tan(x);
  case Function::asin: return std::asin(x);
  case Function::acos: return std::acos(x);
  case Function::atan: return std::atan(x);
  case Function::sinh: return std::sinh(x);
  case Function::cosh: return std::cosh(x);
  case Function::asinh: return std::asinh(x);
  case Function::acosh: return std::acosh(x);
  case Function::atanh: return std::atanh(x);
  case Function::erf: return std::erf(x);
  case Function::tanh: return std::tanh(x);
  case Function::softplus: return softplus;
  case Function::relu: return std::max(x, 0.0);
  case Function::relu6: return std::clamp(x, 0.0, 6.0);
  case Function::sigmoid: return (1 + std::tanh(x / 2)) / 2;
  case Function::silu: return x * (1 + std::tanh(x / 2)) / 2;
  case Function::gelu: return x * normal_cdf;
  case Function::gelu_tanh:
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::acos(-1.0)) * (x + 0.044715 * x * x * x)));
  case Function::hardswish: return x * std::clamp(x + 3, 0.0, 6.0) / 6;
  case Function::mish: return x * std::tanh(softplus);
  case Function::add: return x + b;
  case Function::sub: return x - b;
  case Function::mul: return x * b;
  case Function::div: return x / b;
  case Function::pow: return std::pow(x, b);
  case Function::fmod: return std::fmod(x, b);
  case Function::min: return has_nan ? not_a_number : std::min(x, b);
  case Function::max: return has_nan ? not_a_number : std::max(x, b);
  case Function::prelu: return x < 0 ? x * b : x;
  case Function::less: return x < b ? 1 : 0;
  case Function::less_equal: return x <= b ? 1 : 0;
  case Function::equal: return x == b ? 1 : 0;
  case Function::batch_norm: break;  // It has more inputs, and tests of its own.
  case Function::where: return x != 0 ? b : c;
  }
  return not_a_number;
}

/// Channel i holds the i-th function of `x`, `b` and `c`, so that one compile serves them all.
PointwiseDescriptor every_function(DType dtype, i64 rows) {
  std::string code;
  for (int i = 0; i < function_count; ++i) {
    std::string call(graph::info_of(static_cast<Function>(i)).code);
    for (std::size_t at = call.find('$'); at != std::string::npos; at = call.find('$'))
      call.replace(at, 2, 1, "xbc"[call[at + 1] - '0']);
    code += text("which == X({}) ? {} : ", i, call);
  }
  return {
      .dtype = dtype,
      .shape = {rows, function_count},
      .epilogue = {expr(code + "x")},
      .operands = {{"which", {Broadcast::channel}}, {"b", {Broadcast::element}}, {"c", {Broadcast::element}}},
      .tile = {{"VECTOR", 1}, {"UNROLL", 1}}};
}

std::vector<double> function_numbers() {
  std::vector<double> numbers(function_count);
  for (int i = 0; i < function_count; ++i) numbers[i] = i;
  return numbers;
}

KERNEL_TEST("each of the graph's functions has its definition's value") {
  NamedValues inputs{{"which", function_numbers()}};
  for (const double x :
       {-inf, -30.0, -3.5, -2.5, -1.0, -0.25, 0.0, 0.5, 1.5, 2.0, 7.0, 25.0, inf, not_a_number}) {
    for (const double b : {-1.0, 0.0, 0.5, 2.0, inf, not_a_number}) {
      inputs["input"].insert(inputs["input"].end(), function_count, x);
      inputs["b"].insert(inputs["b"].end(), function_count, b);
    }
  }
  inputs["c"].assign(inputs["b"].size(), 9);
  for (const DType dtype : {DType::f32, DType::f64}) {
    const std::vector<Expected> results = checked_results(
        backend.runtime(), every_function(dtype, std::ssize(inputs["b"]) / function_count), inputs);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const auto function = static_cast<Function>(i % function_count);
      const double wanted = by_definition(function, inputs["input"][i], inputs["b"][i], 9);
      const double got = results[i].value;
      const bool is_close = std::isfinite(wanted) && std::abs(got - wanted) <= 1e-6 * std::abs(wanted) + 1e-9;
      CHECK_MESSAGE((is_close || got == wanted || (std::isnan(got) && std::isnan(wanted))),
                    text("{}({}, {}) is {}, not {}", graph::info_of(function).name, inputs["input"][i],
                         inputs["b"][i], got, wanted));
      // An input is exact, so nothing excuses a wrong side of a jump.
      if (std::isfinite(wanted)) CHECK(results[i].slack <= 1e-4 * (1 + std::abs(wanted)));
    }
  }
}

KERNEL_TEST("each of the graph's functions passes the check between other steps") {
  PointwiseDescriptor d = every_function(DType::f16, backend.pick(300, 300000));
  d.epilogue = {scale_shift, d.epilogue[0], sigmoid, bias};
  const std::vector<Expected> results =
      checked_results(backend.runtime(), d, {{"which", function_numbers()}});
  const auto is_loose = [](const Expected& each) { return each.slack > 0.01; };
  CHECK(std::ranges::count_if(results, is_loose) < std::ssize(results) / 500);
}

KERNEL_TEST("the check allows both sides of a jump that a rounding error can cross, and only there") {
  // In f32, 1 + 2^-24 rounds to 1, and 1 - 2^-26 does too.
  const auto slacks = [&](const std::string& code) {
    const PointwiseDescriptor d{
        .dtype = DType::f32, .shape = {1, 3}, .epilogue = {bias, residual, expr(code)}};
    return checked_results(
        backend.runtime(), d,
        {{"input", {1, 1, 1}}, {"bias", {0x1p-24, -0x1p-26, 0.25}}, {"residual", {-1, -1, -1}}});
  };
  for (const char* code : {"floor(x)", "X(x == X(0))"}) {
    const std::vector<Expected> results = slacks(code);
    CHECK(results[0].slack >= 1);
    CHECK(results[1].slack >= 1);
    CHECK(results[2].slack < 1e-5);
  }
  // The kernel's sum is 2^-25 less than the reference's, and equals the operand.
  const PointwiseDescriptor equal{.dtype = DType::f32,
                                  .shape = {1, 1},
                                  .epilogue = {bias, residual, expr("X(x == b)")},
                                  .operands = {{"b", {Broadcast::element}}}};
  const NamedValues inputs{{"input", {1}}, {"bias", {0x1p-25}}, {"residual", {-0.875}}, {"b", {0.125}}};
  CHECK(checked_results(backend.runtime(), equal, inputs)[0].value == 0);
}

TEST_CASE("the graph's functions compile with NVRTC") {
  const Runtime runtime({.target = Target::named("sm_75")});
  for (const DType dtype : {DType::f16, DType::f64}) {
    const Problem problem = every_function(dtype, 1);
    const detail::Op& op = detail::Access::op(problem);
    for (const jit::KernelSpec& kernel :
         {op.reference({}).kernel, op.strategies(runtime.target()).back()->recipe({256}).launches[0].kernel})
      CHECK(detail::Access::state(runtime).store->get(kernel, "sm_75")->registers > 0);
  }
}

}  // namespace
}  // namespace kstamp::test
