#include "plan/warmed_tiles.hpp"

#include <algorithm>

#include "jit/cached_kernels.hpp"
#include "plan/access.hpp"
#include "plan/tiles.hpp"

namespace kstamp::detail {

const std::set<Tile>& WarmedTiles::with_constants(const RuntimeState& runtime, const Names& names) {
  const std::lock_guard lock(mutex_);
  const auto [place, is_new] = known_.try_emplace(names);
  std::set<Tile>& tiles = place->second;
  if (!is_new) return tiles;
  jit::for_each_cached_kernel(runtime.store->layers(), runtime.target.architecture(),
                              [&](const jit::IntConstants& constants) {
                                Tile tile;
                                for (const std::string& name : names) {
                                  const auto found = constants.find(name);
                                  if (found == constants.end()) return;
                                  tile.emplace(name, found->second);
                                }
                                tiles.insert(std::move(tile));
                              });
  return tiles;
}

bool WarmedTiles::offer(const RuntimeState& runtime, const Op& op, const Demands& demands, const Take& take) {
  for (const auto& strategy : op.strategies(runtime.target)) {
    if (!strategy->refusal().empty()) continue;
    Names names;
    for (const TileAxis& axis : strategy->axes()) names.emplace_back(axis.name);
    std::vector<Choice> choices;
    for (const Tile& tile : with_constants(runtime, names)) {
      NamedChoice named = named_choice(op, runtime.target, std::string(strategy->name()), tile);
      if (named.choice && demands.allow(*named.choice)) choices.push_back(std::move(*named.choice));
    }
    sort_by_estimate(choices);
    if (std::any_of(choices.begin(), choices.end(), take)) return true;
  }
  return false;
}

}  // namespace kstamp::detail
