#include "plan/select.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/json.hpp"

namespace kstamp::detail {
namespace {

using Strategies = std::vector<std::unique_ptr<Strategy>>;

struct Candidate {
  TileValues tile;
  double cost;
};

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

/// Leaves only the forced strategy, or moves those that are not recommended to the end.
void order_strategies(Strategies& strategies, const std::string& forced) {
  if (forced.empty()) {
    std::stable_partition(strategies.begin(), strategies.end(),
                          [](const auto& s) { return s->recommended(); });
    return;
  }
  std::vector<std::string> names;
  for (const auto& strategy : strategies) names.emplace_back(strategy->name());
  const std::string wanted = lower_case(forced);
  if (!contains(names, wanted))
    reject_field("strategy", "is {}, which is unknown. {}", json::excerpt(forced), suggest(forced, names));
  std::erase_if(strategies, [&](const auto& strategy) { return strategy->name() != wanted; });
}

/// The strategy's axes with the pins in place of their values; nothing if it lacks a pinned constant.
std::optional<std::vector<TileAxis>> pinned_axes(const Strategy& strategy, const Tile& pins) {
  std::vector<TileAxis> axes = strategy.axes();
  for (const auto& pin : pins) {
    const auto axis =
        std::find_if(axes.begin(), axes.end(), [&](const TileAxis& a) { return a.name == pin.first; });
    if (axis == axes.end()) return std::nullopt;
    axis->values = {static_cast<int>(pin.second)};
  }
  return axes;
}

void check_pins(const Strategies& strategies, const Tile& pins) {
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

template <class Visit>
void for_each_tile(const std::vector<TileAxis>& axes, const Visit& visit) {
  if (std::any_of(axes.begin(), axes.end(), [](const TileAxis& axis) { return axis.values.empty(); })) return;
  std::array<std::size_t, std::tuple_size_v<TileValues>> position{};
  TileValues tile{};
  for (std::size_t i = 0; i < axes.size(); ++i) tile[i] = axes[i].values[0];
  for (bool more = true; more;) {
    visit(tile);
    more = false;
    for (std::size_t i = axes.size(); i-- > 0 && !more;) {
      more = ++position[i] < axes[i].values.size();
      if (!more) position[i] = 0;
      tile[i] = axes[i].values[position[i]];
    }
  }
}

/// The possible tiles, cheapest first.
std::vector<Candidate> rank_tiles(const Strategy& strategy, const std::vector<TileAxis>& axes) {
  std::vector<Candidate> candidates;
  for (const bool worthy : {true, false}) {
    if (!candidates.empty()) break;
    for_each_tile(axes, [&](const TileValues& offered) {
      if (strategy.worth_trying(offered) != worthy) return;
      TileValues tile = offered;
      const double cost = strategy.cost(tile, Objection());
      if (cost < Objection::impossible) candidates.push_back({tile, cost});
    });
  }
  std::stable_sort(candidates.begin(), candidates.end(),
                   [](const Candidate& a, const Candidate& b) { return a.cost < b.cost; });
  return candidates;
}

/// Where no tile is possible: the objections that most tiles met.
std::string commonest_objections(const Strategy& strategy, const std::vector<TileAxis>& axes) {
  constexpr std::size_t most = 3;
  std::map<std::string, int> counts;
  for_each_tile(axes, [&](TileValues tile) {
    std::string reason;
    strategy.cost(tile, Objection(&reason));
    ++counts[reason];
  });
  std::vector<std::string> reasons;
  reasons.reserve(counts.size());
  for (const auto& counted : counts) reasons.push_back(counted.first);
  std::stable_sort(reasons.begin(), reasons.end(),
                   [&](const auto& a, const auto& b) { return counts[a] > counts[b]; });
  reasons.resize(std::min(reasons.size(), most));
  return join(reasons, "; ");
}

std::string to_words(const Tile& tile) {
  std::vector<std::string> words;
  for (const auto& [name, value] : tile) words.push_back(text("{}={}", name, value));
  return join(words, " ");
}

/// Why the recipe does not meet the preference; empty if it does.
std::string shortfall(const Recipe& recipe, const Preference& preference) {
  if (preference.max_workspace && workspace_to_lend(recipe) > *preference.max_workspace) {
    return text("needs a workspace of {} bytes, but max_workspace is {}", workspace_to_lend(recipe),
                *preference.max_workspace);
  }
  if (preference.deterministic && !recipe.precision.deterministic) return "is not deterministic";
  return {};
}

bool has_no_output(const Op& op) {
  const std::vector<Argument>& arguments = op.signature().arguments();
  return std::none_of(arguments.begin(), arguments.end(),
                      [](const Argument& a) { return a.is_output && a.bytes > 0; });
}

Choice make_choice(const Strategy& strategy, const std::vector<TileAxis>& axes, const Candidate& candidate) {
  Choice choice{std::string(strategy.name()), {}, candidate.cost, strategy.recipe(candidate.tile)};
  for (std::size_t i = 0; i < axes.size(); ++i) choice.tile.emplace(axes[i].name, candidate.tile[i]);
  return choice;
}

bool are_ranked_together(const Strategy& a, const Strategy& b) {
  return !a.cost_model().empty() && a.cost_model() == b.cost_model() && a.recommended() == b.recommended();
}

/// A strategy's possible tiles, or why it has none.
struct Contender {
  const Strategy& strategy;
  std::string reason{};
  std::vector<TileAxis> axes{};
  std::vector<Candidate> candidates{};
  std::size_t taken = 0;
};

Contender contender_of(const Strategy& strategy, const Tile& pins, bool explains) {
  if (std::string reason = strategy.refusal(); !reason.empty()) return {strategy, std::move(reason)};
  const auto axes = pinned_axes(strategy, pins);
  if (!axes) return {strategy, text("lacks a constant of the tile {}", to_words(pins))};
  Contender contender{strategy, {}, *axes, rank_tiles(strategy, *axes)};
  if (!contender.candidates.empty() || !explains) return contender;
  const std::string reason = commonest_objections(strategy, *axes);
  // Going on to a slower strategy would hide the mistake.
  if (!pins.empty()) {
    fail(ErrorKind::unsupported, "strategy {} cannot take the tile {}: {}. Change \"tile\", or leave it out.",
         strategy.name(), to_words(pins), reason);
  }
  return {strategy, "has no tile for this problem: " + reason};
}

/// The one whose next tile costs least; null if none has one left.
Contender* cheapest(std::vector<Contender>& contenders) {
  Contender* best = nullptr;
  for (Contender& c : contenders) {
    if (c.taken == c.candidates.size()) continue;
    if (best == nullptr || c.candidates[c.taken].cost < best->candidates[best->taken].cost) best = &c;
  }
  return best;
}

const std::string& forced_strategy(const Op& op, const Preference& preference) {
  return preference.strategy.empty() ? op.forced_strategy() : preference.strategy;
}

/// The winners at the round sizes, the cheapest at this problem's own first.
std::vector<Choice> winners_nearby(const Op& op, const Target& target, const Preference& preference) {
  std::vector<Choice> choices;
  try {
    for (const std::unique_ptr<Op>& round : op.at_round_sizes()) {
      const Choice winner = first_choice(*round, target, preference);
      NamedChoice named = named_choice(op, target, winner.strategy, winner.tile);
      if (named.choice && is_allowed(*named.choice, op, preference))
        choices.push_back(std::move(*named.choice));
    }
  } catch (const Error&) {
    // The larger size may pass a limit that this one keeps.
    return {};
  }
  sort_by_estimate(choices);
  return choices;
}

/// Ranks each mix of swept values as if it were pinned, so that none is passed over as not worth trying.
std::vector<Candidate> rank_swept(const Strategy& strategy, std::vector<TileAxis> axes,
                                  const SweptAxes& swept, std::size_t from = 0) {
  while (from < axes.size() && !swept.contains(std::string(axes[from].name))) ++from;
  if (from == axes.size()) return rank_tiles(strategy, axes);
  const std::vector<i64>& values = swept.at(std::string(axes[from].name));
  std::vector<Candidate> all;
  for (const i64 value : std::set(values.begin(), values.end())) {
    axes[from].values = {static_cast<int>(value)};
    const std::vector<Candidate> some = rank_swept(strategy, axes, swept, from + 1);
    all.insert(all.end(), some.begin(), some.end());
  }
  std::stable_sort(all.begin(), all.end(),
                   [](const Candidate& a, const Candidate& b) { return a.cost < b.cost; });
  return all;
}

}  // namespace

void sort_by_estimate(std::vector<Choice>& choices) {
  std::stable_sort(choices.begin(), choices.end(), [](const Choice& a, const Choice& b) {
    return a.estimated_microseconds < b.estimated_microseconds;
  });
}

void for_each_choice(const Op& op, const Target& target, const Preference& preference,
                     const std::function<bool(Choice&)>& take) {
  const std::string& forced = forced_strategy(op, preference);
  const Tile& pins = op.pinned_tile();
  Strategies strategies = op.strategies(target);
  order_strategies(strategies, forced);
  check_pins(strategies, pins);
  if (has_no_output(op)) {
    const Sku sku = op.sku();
    Choice nothing{"none", {}, 0, {.precision = fixed_order(sku.dtype)}};
    take(nothing);
    return;
  }

  bool offered = false;
  const auto first =
      std::find_if(strategies.begin(), strategies.end(), [](const auto& s) { return s->refusal().empty(); });
  if (first != strategies.end() && !(*first)->cost_model().empty() && pins.empty()) {
    for (Choice& choice : winners_nearby(op, target, preference)) {
      offered = true;
      if (take(choice)) return;
    }
  }

  std::vector<std::string> reasons;
  for (std::size_t next = 0; next < strategies.size();) {
    // A pin means the first strategy that has its constant.
    std::vector<Contender> contenders;
    do {
      contenders.push_back(contender_of(*strategies[next++], pins, !offered));
    } while (next < strategies.size() && pins.empty() &&
             are_ranked_together(*strategies[next - 1], *strategies[next]));

    while (Contender* best = cheapest(contenders)) {
      Choice choice = make_choice(best->strategy, best->axes, best->candidates[best->taken++]);
      best->reason = shortfall(choice.recipe, preference);
      if (!best->reason.empty()) continue;
      offered = true;
      if (take(choice)) return;
    }
    for (const Contender& contender : contenders)
      reasons.push_back(text("strategy {} {}", contender.strategy.name(), contender.reason));
  }
  if (!offered) {
    fail(ErrorKind::unsupported, "{}.{}", join(reasons, "; "),
         forced.empty() ? "" : " Leave \"strategy\" out to let kstamp choose.");
  }
}

Choice first_choice(const Op& op, const Target& target, const Preference& preference) {
  Choice first;
  for_each_choice(op, target, preference, [&](Choice& choice) {
    first = std::move(choice);
    return true;
  });
  return first;
}

NamedChoice named_choice(const Op& op, const Target& target, const std::string& name, const Tile& tile) {
  const Strategies strategies = op.strategies(target);
  const auto found =
      std::find_if(strategies.begin(), strategies.end(), [&](const auto& s) { return s->name() == name; });
  if (found == strategies.end()) return {{}, text("there is no strategy {}", json::excerpt(name)), true};
  const Strategy& strategy = **found;
  if (has_no_output(op)) return {{}, "the problem has no output"};
  if (const std::string reason = strategy.refusal(); !reason.empty())
    return {{}, text("strategy {} {}", name, reason)};

  std::vector<TileAxis> axes = strategy.axes();
  for (const auto& pin : tile) {
    const auto axis =
        std::find_if(axes.begin(), axes.end(), [&](const TileAxis& a) { return a.name == pin.first; });
    if (axis == axes.end())
      return {{}, text("strategy {} has no constant {}", name, json::excerpt(pin.first)), true};
    const bool is_listed =
        std::find(axis->values.begin(), axis->values.end(), pin.second) != axis->values.end();
    if (!is_listed && (pin.second < 1 || pin.second > max_tile_value))
      return {{}, text("{} is {}, but must be 1 to {}", pin.first, pin.second, max_tile_value)};
    axis->values = {static_cast<int>(pin.second)};
  }
  const std::vector<Candidate> candidates = rank_tiles(strategy, axes);
  if (!candidates.empty()) return {make_choice(strategy, axes, candidates[0])};
  return {{},
          text("strategy {} cannot take the tile {}: {}", name, to_words(tile),
               commonest_objections(strategy, axes))};
}

bool is_allowed(const Choice& choice, const Op& op, const Preference& preference) {
  const std::string& forced = forced_strategy(op, preference);
  const Tile& pins = op.pinned_tile();
  return (forced.empty() || lower_case(forced) == choice.strategy) &&
         std::includes(choice.tile.begin(), choice.tile.end(), pins.begin(), pins.end()) &&
         shortfall(choice.recipe, preference).empty();
}

std::vector<Choice> tuning_choices(const Op& op, const Target& target, const Preference& preference,
                                   const SweptAxes& given) {
  constexpr std::size_t tiles_of_a_rival = 2;
  if (has_no_output(op)) return {};
  SweptAxes swept = given;
  for (const auto& pin : op.pinned_tile()) swept.erase(pin.first);
  Strategies strategies = op.strategies(target);
  order_strategies(strategies, forced_strategy(op, preference));
  std::erase_if(strategies,
                [&](const auto& s) { return !s->refusal().empty() || !pinned_axes(*s, op.pinned_tile()); });
  const auto is_swept = [&](const auto& strategy) {
    const std::vector<TileAxis> axes = strategy->axes();
    return std::any_of(axes.begin(), axes.end(),
                       [&](const TileAxis& a) { return swept.contains(std::string(a.name)); });
  };
  std::stable_partition(strategies.begin(), strategies.end(), is_swept);

  std::vector<Choice> choices;
  const Strategy* first = nullptr;
  for (const auto& strategy : strategies) {
    if (!choices.empty() && !strategy->recommended()) continue;
    const std::vector<TileAxis> axes = pinned_axes(*strategy, op.pinned_tile()).value();
    std::vector<Candidate> candidates = rank_swept(*strategy, axes, swept);
    if (choices.empty()) first = strategy.get();
    const bool is_peer = swept.empty() && op.pinned_tile().empty() && are_ranked_together(*first, *strategy);
    if (!choices.empty() && !is_peer) candidates.resize(std::min(candidates.size(), tiles_of_a_rival));
    for (const Candidate& candidate : candidates) choices.push_back(make_choice(*strategy, axes, candidate));
    if (choices.empty() && is_swept(strategy) && !rank_tiles(*strategy, axes).empty()) {
      std::vector<TileAxis> tried = axes;
      for (TileAxis& axis : tried) {
        if (const auto values = swept.find(std::string(axis.name)); values != swept.end())
          axis.values = std::vector<int>(values->second.begin(), values->second.end());
      }
      fail(ErrorKind::unsupported, "strategy {} can take none of the swept values: {}.", strategy->name(),
           commonest_objections(*strategy, tried));
    }
  }
  return choices;
}

}  // namespace kstamp::detail
