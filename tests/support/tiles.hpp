// The tiles that selection offers for a problem.
#pragma once

#include <string_view>
#include <vector>

#include "plan/access.hpp"
#include "plan/cost_model.hpp"

namespace kstamp::test {

/// Those of one strategy, the cheapest first; none if it refuses the problem.
inline std::vector<Tile> tiles_of(const Problem& problem, std::string_view strategy, const Target& target) {
  std::vector<Tile> tiles;
  detail::for_each_choice(detail::Access::op(problem), target, {}, [&](const detail::Choice& choice) {
    if (choice.strategy == strategy) tiles.push_back(choice.tile);
    return false;
  });
  return tiles;
}

}  // namespace kstamp::test
