#include "plan/select.hpp"

#include <algorithm>

#include "plan/recorded.hpp"

namespace kstamp::detail {
namespace {

/// The first candidate that `is_usable`, or else the first of all.
Choice walk(const RuntimeState& runtime, const Op& op, const Demands& demands,
            const std::function<bool(const Choice&)>& is_usable) {
  std::optional<Choice> chosen;
  const Take take = [&](Choice& choice) {
    const bool usable = is_usable(choice);
    if (usable || !chosen) chosen = std::move(choice);
    return usable;
  };
  if (!offer_recorded(runtime, op, demands, take) && !offer_estimated(op, runtime.target, demands, take))
    runtime.warmed_tiles->offer(runtime, op, demands, take);
  return std::move(chosen).value();
}

}  // namespace

Choice best_choice(const RuntimeState& runtime, const Op& op, const Demands& demands) {
  return walk(runtime, op, demands, [](const Choice& /*choice*/) { return true; });
}

Choice best_choice(const RuntimeState& runtime, const Problem& problem, const Preference& preference) {
  const Op& op = Access::op(problem);
  return best_choice(runtime, op, {op, preference});
}

Choice available_choice(const RuntimeState& runtime, const Problem& problem, const Preference& preference) {
  if (runtime.store->can_compile()) return best_choice(runtime, problem, preference);
  const std::string architecture = runtime.target.architecture();
  const auto is_cached = [&](const Launch& launch) {
    return runtime.store->find(launch.kernel, architecture) != nullptr;
  };
  const Op& op = Access::op(problem);
  // Where no candidate is cached, loading the first one names the kernel that is missing.
  return walk(runtime, op, {op, preference}, [&](const Choice& choice) {
    return std::all_of(choice.recipe.launches.begin(), choice.recipe.launches.end(), is_cached);
  });
}

}  // namespace kstamp::detail
