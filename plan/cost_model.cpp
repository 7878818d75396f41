#include "plan/cost_model.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "plan/tiles.hpp"

namespace kstamp::detail {
namespace {

/// The kernels take their parameters as `__grid_constant__`, which earlier GPUs lack.
constexpr int oldest_compute_capability = 70;

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

void check_pins(const StrategyList& strategies, const Tile& pins) {
  if (pins.empty()) return;
  std::vector<std::string> names;
  for (const auto& strategy : strategies) {
    for (const TileAxis& axis : strategy->axes()) {
      if (!contains(names, axis.name)) names.emplace_back(axis.name);
    }
  }
  for (const auto& [name, value] : pins) {
    if (!contains(names, name)) {
      reject_field("tile", "pins {}, which is no constant of {}. {}", json::excerpt(name),
                   strategies.size() == 1 ? strategies[0]->name() : "any strategy", suggest(name, names));
    }
    if (value < 1 || value > max_tile_value) {
      reject_field("tile", "pins {} to {}, but it must be 1 to {}", name, value, max_tile_value);
    }
  }
}

/// A strategy's possible tiles, or why it has none.
struct Ranking {
  const Strategy& strategy;
  std::string reason{};
  std::vector<TileAxis> axes{};
  std::vector<RankedTile> tiles{};
  std::size_t taken = 0;
};

Ranking ranking_of(const Strategy& strategy, const Tile& pins, bool explains) {
  if (std::string reason = strategy.refusal(); !reason.empty()) return {strategy, std::move(reason)};
  const auto axes = pinned_axes(strategy, pins);
  if (!axes) return {strategy, text("lacks a constant of the tile {}", to_words(pins))};
  Ranking ranking{strategy, {}, *axes, rank_tiles(strategy, *axes)};
  if (!ranking.tiles.empty() || !explains) return ranking;
  const std::string reason = commonest_rejections(strategy, *axes);
  // Going on to a slower strategy would hide the mistake.
  if (!pins.empty()) {
    fail(ErrorKind::unsupported, "strategy {} cannot take the tile {}: {}. Change \"tile\", or leave it out.",
         strategy.name(), to_words(pins), reason);
  }
  return {strategy, "has no tile for this problem: " + reason};
}

/// The one whose next tile costs least; null if none has one left.
Ranking* cheapest(std::vector<Ranking>& rankings) {
  Ranking* best = nullptr;
  for (Ranking& c : rankings) {
    if (c.taken == c.tiles.size()) continue;
    if (best == nullptr || c.tiles[c.taken].cost < best->tiles[best->taken].cost) best = &c;
  }
  return best;
}

/// Offers each strategy's tiles, and adds to `reasons` why a strategy has none. `explains` asks for the
/// reasons of single tiles too, which take time to word.
bool offer_ranked(const StrategyList& strategies, const Demands& demands, bool explains,
                  std::vector<std::string>& reasons, const Take& take) {
  const Tile& pins = demands.pins.tile;
  std::vector<bool> is_ranked(strategies.size());
  for (std::size_t first = 0; first < strategies.size(); ++first) {
    if (is_ranked[first]) continue;
    std::vector<Ranking> rankings;
    rankings.push_back(ranking_of(*strategies[first], pins, explains));
    // A pin means the first strategy that has its constant, so with pins each strategy is ranked alone.
    const bool has_peers = pins.empty() && !rankings.front().tiles.empty();
    for (std::size_t later = first + 1; has_peers && later < strategies.size(); ++later) {
      if (!are_ranked_together(*strategies[first], *strategies[later])) continue;
      is_ranked[later] = true;
      rankings.push_back(ranking_of(*strategies[later], pins, explains));
    }

    while (Ranking* best = cheapest(rankings)) {
      Choice choice = make_choice(best->strategy, best->axes, best->tiles[best->taken++]);
      best->reason = demands.shortfall(choice.recipe);
      if (!best->reason.empty()) continue;
      explains = false;
      if (take(choice)) return true;
    }
    for (const Ranking& ranking : rankings)
      reasons.push_back(text("strategy {} {}", ranking.strategy.name(), ranking.reason));
  }
  return false;
}

Rounding rounding_of(const StrategyList& strategies) {
  const auto first =
      std::find_if(strategies.begin(), strategies.end(), [](const auto& s) { return s->refusal().empty(); });
  return first == strategies.end() ? Rounding::none : (*first)->rounding();
}

/// The tiles that win at the round sizes, the cheapest at this problem's own sizes first.
std::vector<Choice> round_winners(const Op& op, const Target& target, const Demands& demands,
                                  Rounding rounding) {
  if (rounding == Rounding::none || !demands.pins.tile.empty()) return {};
  std::vector<Choice> choices;
  std::vector<std::string> unused_reasons;
  try {
    for (const std::unique_ptr<Op>& round : op.at_round_sizes(rounding)) {
      const StrategyList strategies = strategies_to_try(*round, target, demands.pins.strategy);
      const std::optional<Choice> winner = first_offered(
          [&](const Take& take) { offer_ranked(strategies, demands, false, unused_reasons, take); });
      if (!winner) return {};
      NamedChoice named = named_choice(op, target, winner->strategy, winner->tile);
      if (named.choice && demands.allow(*named.choice)) choices.push_back(std::move(*named.choice));
    }
  } catch (const Error&) {
    // The larger size may pass a limit that this one keeps.
    return {};
  }
  sort_by_estimate(choices);
  return choices;
}

}  // namespace

bool offer_estimated(const Op& op, const Target& target, const Demands& demands, const Take& take) {
  if (target.compute_capability < oldest_compute_capability) {
    fail(ErrorKind::unsupported,
         "the built-in ops need sm_{} or later, but the target is {}. Only custom kernels can be compiled "
         "for it.",
         oldest_compute_capability, target.architecture());
  }
  const StrategyList strategies = strategies_to_try(op, target, demands.pins.strategy);
  check_pins(strategies, demands.pins.tile);
  if (has_no_output(op)) {
    Choice nothing{"none", {}, 0, {.precision = fixed_order(op.sku().dtype)}};
    return take(nothing);
  }

  bool offered = false;
  const Take offer = [&](Choice& choice) {
    offered = true;
    return take(choice);
  };
  for (Choice& choice : round_winners(op, target, demands, rounding_of(strategies))) {
    if (offer(choice)) return true;
  }
  std::vector<std::string> reasons;
  if (offer_ranked(strategies, demands, !offered, reasons, offer)) return true;
  if (offered) return false;
  fail(ErrorKind::unsupported, "{}.{}", join(reasons, "; "),
       demands.pins.strategy.empty() ? "" : " Leave \"strategy\" out to let kstamp choose.");
}

void for_each_choice(const Op& op, const Target& target, const Preference& preference, const Take& take) {
  offer_estimated(op, target, {op, preference}, take);
}

Choice first_choice(const Op& op, const Target& target, const Preference& preference) {
  return first_offered([&](const Take& take) { for_each_choice(op, target, preference, take); }).value();
}

}  // namespace kstamp::detail
