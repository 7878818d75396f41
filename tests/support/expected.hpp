// The reference's results for inputs that a test chooses.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/access.hpp"
#include "tests/support/backends.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {

/// Row-major values, by argument name. An input that is left out gets random ones.
using NamedValues = std::map<std::string, std::vector<double>>;

/// What the reference wants in `output`, after the plan's own kernels were held to it.
inline std::vector<Expected> checked_results(const Runtime& runtime, const Problem& problem,
                                             const NamedValues& inputs) {
  const std::vector<detail::Slot>& slots = detail::Access::op(problem).signature().slots();
  const auto edit = [&](std::size_t slot, detail::Sample& sample) {
    if (inputs.contains(slots[slot].name)) sample.values = inputs.at(slots[slot].name);
  };
  const Plan plan = Plan::select(runtime, problem);
  detail::Checker checker(plan, {.edit_sample = edit});
  const CheckResult result = checker.check(plan);
  CHECK_MESSAGE(result.passed, text("{}\n{}", problem.to_json(), result.message));
  const auto output = std::ranges::find(slots, "output", &detail::Slot::name);
  return checker.expected(static_cast<std::size_t>(output - slots.begin()));
}

/// The values alone, for one input.
inline std::vector<double> checked_values(const Runtime& runtime, const Problem& problem,
                                          const std::vector<double>& input) {
  std::vector<double> values;
  for (const Expected& each : checked_results(runtime, problem, {{"input", input}}))
    values.push_back(each.value);
  return values;
}

}  // namespace kstamp::test
