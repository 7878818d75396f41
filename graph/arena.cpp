#include "graph/arena.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "plan/recipe.hpp"

namespace kstamp::graph {
namespace {

/// Finds the placed blocks that overlap a lifetime, without looking at the others.
class PlacedBlocks {
 public:
  using Block = std::pair<std::size_t, std::size_t>;  ///< Its first byte, and the one past its last.

  explicit PlacedBlocks(std::size_t steps) : steps_(steps), covering_(2 * steps) {}

  void add(const Lifetime& lifetime, Block block) {
    by_first_step_.emplace(lifetime.first, block);
    for (std::size_t low = steps_ + lifetime.first, high = steps_ + lifetime.last + 1; low < high;
         low /= 2, high /= 2) {
      if (low % 2 == 1) covering_[low++].push_back(block);
      if (high % 2 == 1) covering_[--high].push_back(block);
    }
  }

  /// Those in use at its first step, and those that begin later.
  std::vector<Block> during(const Lifetime& lifetime) const {
    std::vector<Block> blocks;
    for (std::size_t at = steps_ + lifetime.first; at > 0; at /= 2)
      blocks.insert(blocks.end(), covering_[at].begin(), covering_[at].end());
    const auto end = by_first_step_.upper_bound(lifetime.last);
    for (auto later = by_first_step_.upper_bound(lifetime.first); later != end; ++later)
      blocks.push_back(later->second);
    return blocks;
  }

 private:
  std::size_t steps_;
  std::vector<std::vector<Block>> covering_;  ///< A segment tree over the steps.
  std::multimap<std::size_t, Block> by_first_step_;
};

std::size_t largest_live_set(std::span<const Lifetime> lifetimes, std::size_t steps) {
  std::vector<std::size_t> begun(steps);
  std::vector<std::size_t> ended(steps);
  for (const Lifetime& lifetime : lifetimes) {
    begun[lifetime.first] += aligned_size(lifetime.bytes);
    ended[lifetime.last] += aligned_size(lifetime.bytes);
  }
  std::size_t largest = 0;
  for (std::size_t step = 0, live = 0; step < steps; live -= ended[step++]) {
    live += begun[step];
    largest = std::max(largest, live);
  }
  return largest;
}

Arena place_in_order(std::span<const Lifetime> lifetimes, std::span<const std::size_t> order,
                     std::size_t steps) {
  Arena arena{.offsets = std::vector<std::size_t>(lifetimes.size())};
  PlacedBlocks placed(steps);
  for (const std::size_t i : order) {
    const std::size_t bytes = aligned_size(lifetimes[i].bytes);
    if (bytes == 0) continue;
    std::vector<PlacedBlocks::Block> taken = placed.during(lifetimes[i]);
    std::ranges::sort(taken);
    std::size_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (offset + bytes <= begin) break;
      offset = std::max(offset, end);
    }
    placed.add(lifetimes[i], {offset, offset + bytes});
    arena.offsets[i] = offset;
    arena.bytes = std::max(arena.bytes, offset + bytes);
  }
  return arena;
}

}  // namespace

std::size_t aligned_size(std::size_t bytes) {
  return static_cast<std::size_t>(round_up(static_cast<i64>(bytes), detail::workspace_alignment));
}

Arena plan_arena(std::span<const Lifetime> lifetimes) {
  // A placement can take quadratic time, so a graph of very many values gets fewer.
  const std::size_t most_retries = std::min<std::size_t>(16, 8000 / (lifetimes.size() + 1));
  std::size_t steps = 0;
  for (const Lifetime& lifetime : lifetimes) steps = std::max(steps, lifetime.last + 1);
  const std::size_t live_bytes = largest_live_set(lifetimes, steps);
  std::vector<std::size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t i) { return lifetimes[i].bytes; });

  Arena latest = place_in_order(lifetimes, order, steps);
  Arena best = latest;
  for (std::size_t retry = 0; retry < most_retries && best.bytes > live_bytes + live_bytes / 100; ++retry) {
    const auto highest = std::ranges::max_element(
        order, {}, [&](std::size_t i) { return latest.offsets[i] + lifetimes[i].bytes; });
    std::rotate(order.begin(), highest, highest + 1);
    latest = place_in_order(lifetimes, order, steps);
    if (latest.bytes < best.bytes) best = latest;
  }
  best.live_bytes = live_bytes;
  return best;
}

}  // namespace kstamp::graph
