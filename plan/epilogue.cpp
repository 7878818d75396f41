#include "plan/epilogue.hpp"

#include <algorithm>
#include <cmath>

#include "plan/fields.hpp"

namespace kstamp {
namespace {

using Kind = EpilogueStep::Kind;

std::string_view name_of(Kind kind) {
  constexpr std::string_view names[] = {"bias",      "scale_shift", "residual",  "relu",
                                        "relu6",     "leaky_relu",  "silu",      "gelu",
                                        "gelu_tanh", "sigmoid",     "hardswish", "expr"};
  const auto index = static_cast<std::size_t>(kind);
  return index < std::size(names) ? names[index] : "";
}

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
  if (step.kind == Kind::leaky_relu) return text("leaky_relu({})", step.slope);
  if (step.kind == Kind::expr) return text("expr({})", step.expression);
  return std::string(name_of(step.kind));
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

bool has_step(const std::vector<EpilogueStep>& epilogue, Kind kind) {
  return std::any_of(epilogue.begin(), epilogue.end(),
                     [&](const EpilogueStep& step) { return step.kind == kind; });
}

void check_epilogue(const std::vector<EpilogueStep>& epilogue) {
  if (epilogue.size() > max_epilogue_steps) {
    reject_field("epilogue", "has {} steps, but may have at most {}", epilogue.size(), max_epilogue_steps);
  }
  for (const EpilogueStep& step : epilogue) {
    if (name_of(step.kind).empty())
      reject_field("epilogue", "has a step of the unknown kind {}", static_cast<int>(step.kind));
    const bool takes_tensor =
        step.kind == Kind::bias || step.kind == Kind::scale_shift || step.kind == Kind::residual;
    const auto same_kind = [&](const EpilogueStep& other) { return other.kind == step.kind; };
    if (takes_tensor && std::count_if(epilogue.begin(), epilogue.end(), same_kind) > 1) {
      reject_field("epilogue", "has {} twice, but a plan takes its tensor only once", name_of(step.kind));
    }
    if (step.kind == Kind::leaky_relu && !std::isfinite(step.slope)) {
      reject_field("epilogue", "has a leaky_relu of slope {}, which must be finite", step.slope);
    }
    if (step.kind == Kind::expr && step.expression.find_first_not_of(" \t\r\n") == std::string::npos) {
      reject_field("epilogue", "has an empty expr; write a CUDA expression in x, such as \"x * x\"");
    }
  }
}

void stamp_epilogue(const std::vector<EpilogueStep>& epilogue, std::vector<jit::Constant>& constants) {
  std::vector<std::string> steps;
  for (const EpilogueStep& step : epilogue) {
    std::string type = text("step::{}", name_of(step.kind));
    if (step.kind == Kind::expr || step.kind == Kind::leaky_relu) {
      const std::string name = text("EPILOGUE_STEP_{}", steps.size());
      constants.push_back(
          {name, jit::Expression{step.kind == Kind::expr ? step.expression : text("{:a}", step.slope)}});
      type += text("<{}>", name);
    }
    steps.push_back(std::move(type));
  }
  constants.push_back({"EPILOGUE", jit::TypeName{text("step::List<{}>", join(steps))}});
}

}  // namespace detail
}  // namespace kstamp
