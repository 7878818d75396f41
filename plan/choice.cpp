#include "plan/choice.hpp"

#include <algorithm>

namespace kstamp {

std::string_view to_string(ChosenBy chosen_by) {
  if (chosen_by == ChosenBy::cost_model) return "cost_model";
  return chosen_by == ChosenBy::exact_record ? "exact_record" : "near_record";
}

namespace detail {

void sort_by_estimate(std::vector<Choice>& choices) {
  std::stable_sort(choices.begin(), choices.end(), [](const Choice& a, const Choice& b) {
    return a.estimated_microseconds < b.estimated_microseconds;
  });
}

Demands::Demands(const Op& op, const Preference& preference)
    : pins(op.pins()), max_workspace(preference.max_workspace), deterministic(preference.deterministic) {
  if (!preference.strategy.empty()) pins.strategy = preference.strategy;
}

std::string Demands::shortfall(const Recipe& recipe) const {
  if (max_workspace && workspace_to_lend(recipe) > *max_workspace) {
    return text("needs a workspace of {} bytes, but max_workspace is {}", workspace_to_lend(recipe),
                *max_workspace);
  }
  if (deterministic && !recipe.precision.deterministic) return "is not deterministic";
  return {};
}

bool Demands::allow(const Choice& choice) const {
  return (pins.strategy.empty() || lower_case(pins.strategy) == choice.strategy) &&
         std::includes(choice.tile.begin(), choice.tile.end(), pins.tile.begin(), pins.tile.end()) &&
         shortfall(choice.recipe).empty();
}

}  // namespace detail
}  // namespace kstamp
