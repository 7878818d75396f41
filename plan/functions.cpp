#include "plan/functions.hpp"

namespace kstamp::detail {

// A new activation is a row here, and its definition in templates/expression/reference.cuh.
std::span<const Function> functions() {
  using enum Broadcast;
  static const std::vector<Function> table{
      {"bias", "x + a", 0, {{"bias", channel}}},
      {"scale_shift", "x * a + b", 0, {{"scale", channel, true}, {"shift", channel, true}}},
      {.name = "batch_norm",
       .code = "x * a + b",
       .tensors = {{"gamma", channel}, {"beta", channel}, {"mean", channel}, {"variance", channel}},
       .constants = 1,
       .default_constant = 1e-5,
       .derived = {"gamma * expression::inverse_root(variance + c)",
                   "beta - mean * (gamma * expression::inverse_root(variance + c))"}},
      {"residual", "x + a", 0, {{"residual", element}}},
      {"gate", "x * a", 0, {{"gate", image_channel}}},
      {"prelu", "x < X(0) ? x * a : x", 0, {{"slope", channel}}},
      {"relu", "expression::positive_part(x)"},
      {"relu6", "expression::zero_to_six(x)"},
      {.name = "leaky_relu", .code = "x < X(0) ? x * a : x", .constants = 1, .default_constant = 0.01},
      {.name = "clamp", .code = "x < a ? a : x > b ? b : x", .constants = 2},
      {"silu", "x * expression::logistic<FAST>(x)", 1},
      {"gelu", "expression::gelu<FAST>(x)", 2},
      // (1 + tanh(u)) / 2 is the logistic function of 2u.
      {"gelu_tanh",
       "x * expression::logistic<FAST>(x * (X(1.5957691216057308) + X(0.07135481627260025) * x * x))", 2},
      {"sigmoid", "expression::logistic<FAST>(x)", 1},
      {"hardswish", "x * expression::zero_to_six(x + X(3)) * X(1.0 / 6.0)"},
      {"mish", "x * expression::tanh_of_softplus<FAST>(x)", 2},
  };
  return table;
}

const Function* find_function(std::string_view name) {
  for (const Function& function : functions()) {
    if (function.name == name) return &function;
  }
  return nullptr;
}

}  // namespace kstamp::detail
