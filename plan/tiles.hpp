// The strategies of an op, and the tiles of one strategy in the order of their estimated costs.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plan/choice.hpp"

namespace kstamp::detail {

using StrategyList = std::vector<std::unique_ptr<Strategy>>;

/// The `forced` strategy alone, or else all, with those that are not recommended last. Throws for an unknown
/// name.
StrategyList strategies_to_try(const Op& op, const Target& target, const std::string& forced);

/// Whether the costs of the two strategies' tiles can be compared. `b` is the later one.
bool are_ranked_together(const Strategy& a, const Strategy& b);

/// Whether the problem's outputs are all empty, so that it needs no kernel.
bool has_no_output(const Op& op);

/// The strategy's axes with the pins in place of their values; nothing if it lacks a pinned constant.
std::optional<std::vector<TileAxis>> pinned_axes(const Strategy& strategy, const Tile& pins);

struct RankedTile {
  TileValues values;
  double cost;
};

/// The possible tiles, cheapest first.
std::vector<RankedTile> rank_tiles(const Strategy& strategy, const std::vector<TileAxis>& axes);
/// Where no tile is possible: the reasons that most tiles were rejected for.
std::string commonest_rejections(const Strategy& strategy, const std::vector<TileAxis>& axes);
Choice make_choice(const Strategy& strategy, const std::vector<TileAxis>& axes, const RankedTile& tile);

/// As `BLOCK_M=128 BLOCK_N=64`.
std::string to_words(const Tile& tile);

/// A strategy and tile that are given by name, or why they cannot serve.
struct NamedChoice {
  std::optional<Choice> choice{};
  std::string rejection{};
  bool is_unknown = false;  ///< There is no such strategy or constant, whatever the problem.
};

/// The cost model picks the constants that `tile` lacks. The descriptor's pins play no part.
NamedChoice named_choice(const Op& op, const Target& target, const std::string& name, const Tile& tile);

}  // namespace kstamp::detail
