#include "plan/tiles.hpp"

#include <algorithm>
#include <map>

#include "base/json.hpp"

namespace kstamp::detail {
namespace {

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

/// The axes, with the features turned off that a tile does not ask for.
std::vector<TileAxis> axes_for(const Strategy& strategy, const Tile& tile) {
  std::vector<TileAxis> axes = strategy.axes();
  for (TileAxis& axis : axes) {
    if (axis.is_optional && !tile.empty()) axis.values.resize(1);
  }
  return axes;
}

}  // namespace

StrategyList strategies_to_try(const Op& op, const Target& target, const std::string& forced) {
  StrategyList strategies = op.strategies(target);
  if (forced.empty()) {
    std::stable_partition(strategies.begin(), strategies.end(),
                          [](const auto& s) { return s->recommended(); });
    return strategies;
  }
  std::vector<std::string> names;
  for (const auto& strategy : strategies) names.emplace_back(strategy->name());
  const std::string wanted = lower_case(forced);
  std::erase_if(strategies, [&](const auto& strategy) { return strategy->name() != wanted; });
  if (strategies.empty())
    reject_field("strategy", "is {}, which is unknown for this problem. {}", json::excerpt(forced),
                 suggest(forced, names));
  return strategies;
}

bool are_ranked_together(const Strategy& a, const Strategy& b) {
  const bool share_model = !a.cost_model().empty() && a.cost_model() == b.cost_model();
  return (share_model || b.rivals_all()) && a.recommended() == b.recommended();
}

bool has_no_output(const Op& op) {
  const std::vector<Argument>& arguments = op.signature().arguments();
  return !arguments.empty() && std::none_of(arguments.begin(), arguments.end(),
                                            [](const Argument& a) { return a.is_output && a.bytes > 0; });
}

std::optional<std::vector<TileAxis>> pinned_axes(const Strategy& strategy, const Tile& pins) {
  std::vector<TileAxis> axes = axes_for(strategy, pins);
  for (const auto& pin : pins) {
    const auto axis =
        std::find_if(axes.begin(), axes.end(), [&](const TileAxis& a) { return a.name == pin.first; });
    if (axis == axes.end()) return std::nullopt;
    axis->values = {static_cast<int>(pin.second)};
  }
  return axes;
}

std::vector<RankedTile> rank_tiles(const Strategy& strategy, const std::vector<TileAxis>& axes) {
  std::vector<RankedTile> tiles;
  for (const bool worthy : {true, false}) {
    if (!tiles.empty()) break;
    for_each_tile(axes, [&](const TileValues& offered) {
      if (strategy.worth_trying(offered) != worthy) return;
      TileValues tile = offered;
      const double cost = strategy.cost(tile, Rejection());
      if (cost < Rejection::impossible) tiles.push_back({tile, cost});
    });
  }
  std::stable_sort(tiles.begin(), tiles.end(),
                   [](const RankedTile& a, const RankedTile& b) { return a.cost < b.cost; });
  return tiles;
}

std::string commonest_rejections(const Strategy& strategy, const std::vector<TileAxis>& axes) {
  constexpr std::size_t most = 3;
  std::map<std::string, int> counts;
  for_each_tile(axes, [&](TileValues tile) {
    std::string reason;
    strategy.cost(tile, Rejection(&reason));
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

Choice make_choice(const Strategy& strategy, const std::vector<TileAxis>& axes, const RankedTile& tile) {
  Choice choice{std::string(strategy.name()), {}, tile.cost, strategy.recipe(tile.values)};
  for (std::size_t i = 0; i < axes.size(); ++i) choice.tile.emplace(axes[i].name, tile.values[i]);
  return choice;
}

NamedChoice named_choice(const Op& op, const Target& target, const std::string& name, const Tile& tile) {
  const StrategyList strategies = op.strategies(target);
  const auto found =
      std::find_if(strategies.begin(), strategies.end(), [&](const auto& s) { return s->name() == name; });
  if (found == strategies.end()) return {{}, text("there is no strategy {}", json::excerpt(name)), true};
  const Strategy& strategy = **found;
  if (has_no_output(op)) return {{}, "the problem has no output"};
  if (const std::string reason = strategy.refusal(); !reason.empty())
    return {{}, text("strategy {} {}", name, reason)};

  std::vector<TileAxis> axes = axes_for(strategy, tile);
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
  const std::vector<RankedTile> tiles = rank_tiles(strategy, axes);
  if (!tiles.empty()) return {make_choice(strategy, axes, tiles[0])};
  return {{},
          text("strategy {} cannot take the tile {}: {}", name, to_words(tile),
               commonest_rejections(strategy, axes))};
}

}  // namespace kstamp::detail
