// One block of memory for values whose lifetimes are known.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace kstamp::graph {

/// Memory that is in use from one step to another, both included.
struct Lifetime {
  std::size_t bytes = 0;
  std::size_t first = 0;
  std::size_t last = 0;
};

struct Arena {
  std::vector<std::size_t> offsets{};  ///< Of each lifetime; multiples of 256.
  std::size_t bytes = 0;
  std::size_t live_bytes = 0;  ///< The most that is in use at one step, which no arena can beat.
};

/// Rounded up to a multiple of 256.
std::size_t aligned_size(std::size_t bytes);

/// Places the largest first, each at the lowest offset that is free throughout its lifetime. While that
/// leaves gaps, it tries again with the one that ended highest placed first.
Arena plan_arena(std::span<const Lifetime> lifetimes);

}  // namespace kstamp::graph
