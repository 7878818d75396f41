// The words of selection: what is asked for, and the candidates that sources offer.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "plan/op.hpp"

namespace kstamp::detail {

/// One way to solve a problem. The recipe refers to the op.
struct Choice {
  std::string strategy;
  Tile tile;
  double estimated_microseconds = 0;
  Recipe recipe;
  ChosenBy chosen_by = ChosenBy::cost_model;
};

/// Cheapest first; equals keep their order.
void sort_by_estimate(std::vector<Choice>& choices);

/// What a choice must meet: the descriptor's pins and the caller's preference, merged.
struct Demands {
  Demands(const Op& op, const Preference& preference);

  /// Why the recipe needs too much workspace or is not deterministic; empty if it serves.
  std::string shortfall(const Recipe& recipe) const;
  bool allow(const Choice& choice) const;

  Pins pins;
  std::optional<std::size_t> max_workspace;
  bool deterministic;
};

/// A source of candidates calls this with each, best first, and stops once it returns true. The source then
/// returns true too.
using Take = std::function<bool(Choice&)>;

/// The first candidate of `source`, which is called with a `Take`.
template <class Source>
std::optional<Choice> first_offered(const Source& source) {
  std::optional<Choice> first;
  source([&](Choice& choice) {
    first = std::move(choice);
    return true;
  });
  return first;
}

}  // namespace kstamp::detail
