#include "tune/tuning_choices.hpp"

#include <algorithm>
#include <set>

#include "plan/tiles.hpp"

namespace kstamp::detail {
namespace {

/// Ranks each mix of swept values as if it were pinned, so that none is passed over as not worth trying.
std::vector<RankedTile> rank_swept(const Strategy& strategy, std::vector<TileAxis> axes,
                                   const SweptAxes& swept, std::size_t from = 0) {
  while (from < axes.size() && !swept.contains(std::string(axes[from].name))) ++from;
  if (from == axes.size()) return rank_tiles(strategy, axes);
  const std::vector<i64>& values = swept.at(std::string(axes[from].name));
  std::vector<RankedTile> all;
  for (const i64 value : std::set(values.begin(), values.end())) {
    axes[from].values = {static_cast<int>(value)};
    const std::vector<RankedTile> some = rank_swept(strategy, axes, swept, from + 1);
    all.insert(all.end(), some.begin(), some.end());
  }
  std::stable_sort(all.begin(), all.end(),
                   [](const RankedTile& a, const RankedTile& b) { return a.cost < b.cost; });
  return all;
}

}  // namespace

std::vector<Choice> tuning_choices(const Op& op, const Target& target, const Preference& preference,
                                   const SweptAxes& given) {
  constexpr std::size_t tiles_of_a_rival = 2;
  if (has_no_output(op)) return {};
  const Pins pins = Demands(op, preference).pins;
  SweptAxes swept = given;
  for (const auto& pin : pins.tile) swept.erase(pin.first);
  StrategyList strategies = strategies_to_try(op, target, pins.strategy);
  std::erase_if(strategies,
                [&](const auto& s) { return !s->refusal().empty() || !pinned_axes(*s, pins.tile); });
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
    const std::vector<TileAxis> axes = pinned_axes(*strategy, pins.tile).value();
    std::vector<RankedTile> tiles = rank_swept(*strategy, axes, swept);
    if (choices.empty()) first = strategy.get();
    const bool is_peer = swept.empty() && pins.tile.empty() && are_ranked_together(*first, *strategy);
    if (!choices.empty() && !is_peer) tiles.resize(std::min(tiles.size(), tiles_of_a_rival));
    for (const RankedTile& tile : tiles) choices.push_back(make_choice(*strategy, axes, tile));
    if (choices.empty() && is_swept(strategy) && !rank_tiles(*strategy, axes).empty()) {
      std::vector<TileAxis> tried = axes;
      for (TileAxis& axis : tried) {
        if (const auto values = swept.find(std::string(axis.name)); values != swept.end())
          axis.values = std::vector<int>(values->second.begin(), values->second.end());
      }
      fail(ErrorKind::unsupported, "strategy {} can take none of the swept values: {}.", strategy->name(),
           commonest_rejections(*strategy, tried));
    }
  }
  return choices;
}

}  // namespace kstamp::detail
