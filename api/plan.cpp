// `Plan::select`. The other members of `Plan` are in plan/plan.cpp, since the tuner runs plans too.
#include "plan/capture.hpp"
#include "plan/plan_state.hpp"
#include "plan/select.hpp"

namespace kstamp {

Plan Plan::select(const Runtime& runtime, const Problem& problem, const Preference& preference) {
  const detail::RuntimeState& state = detail::Access::state(runtime);
  detail::capture(state, problem, preference);
  return detail::make_plan(runtime, problem, detail::available_choice(state, problem, preference));
}

}  // namespace kstamp
