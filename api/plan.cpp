// `Plan::select`. The other members of `Plan` are in plan/plan.cpp, since the tuner runs plans too.
#include "ops/custom/row.hpp"
#include "ops/custom/row_state.hpp"
#include "ops/custom/select.hpp"
#include "plan/capture.hpp"
#include "plan/plan_state.hpp"
#include "plan/select.hpp"

namespace kstamp {

Plan Plan::select(const Runtime& runtime, const Problem& problem, const Preference& preference) {
  const detail::RuntimeState& state = detail::Access::state(runtime);
  const auto row = detail::custom::row_state_of(problem);
  const auto [chosen, chosen_by] = row && row->geometry ? detail::custom::chosen_row(state, *row)
                                                        : std::pair(problem, ChosenBy::cost_model);
  detail::capture(state, chosen, preference);
  detail::Choice choice = detail::available_choice(state, chosen, preference);
  if (row) choice.chosen_by = chosen_by;
  return detail::make_plan(runtime, chosen, std::move(choice));
}

}  // namespace kstamp
