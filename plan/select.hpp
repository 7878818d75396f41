// Planning, as a pure function of the problem and the target.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plan/op.hpp"

namespace kstamp::detail {

/// One way to solve a problem.
struct Choice {
  std::string strategy;
  Tile tile;
  double estimated_microseconds = 0;
  Recipe recipe;
  ChosenBy chosen_by = ChosenBy::cost_model;
};

/// Cheapest first; equals keep their order.
void sort_by_estimate(std::vector<Choice>& choices);

/// Offers `take` every choice that meets the descriptor's pins and the preference, until it returns true. The
/// order is the op's order of strategies, then the cost among those that share a model; the winners at round
/// sizes lead. Throws, with the reason, if there is none. Recipes refer to the op.
void for_each_choice(const Op& op, const Target& target, const Preference& preference,
                     const std::function<bool(Choice&)>& take);

Choice first_choice(const Op& op, const Target& target, const Preference& preference = {});

/// A strategy and tile that someone wrote down, or why they cannot serve.
struct NamedChoice {
  std::optional<Choice> choice{};
  std::string objection{};
  bool is_unknown = false;  ///< There is no such strategy or constant, whatever the problem.
};

/// The cost model picks the constants that `tile` lacks. The descriptor's pins play no part.
NamedChoice named_choice(const Op& op, const Target& target, const std::string& strategy, const Tile& tile);

/// Whether a choice is one that the descriptor's pins and the preference allow.
bool is_allowed(const Choice& choice, const Op& op, const Preference& preference);

/// Values in place of some axes' own.
using SweptAxes = std::map<std::string, std::vector<i64>>;

/// What is worth timing: every tile of the first strategy and of those ranked with it, and the best few of
/// the other recommended ones. Where a strategy has one of the `swept` axes, the first such strategy is the
/// one that is taken whole.
std::vector<Choice> tuning_choices(const Op& op, const Target& target, const Preference& preference,
                                   const SweptAxes& swept);

}  // namespace kstamp::detail
