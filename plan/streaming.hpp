// What the strategies of memory-bound kernels share: a cost model, and the check of a block's size.
#pragma once

#include <algorithm>

#include "base/integer.hpp"
#include "kstamp/target.hpp"

namespace kstamp::detail {

/// A kernel whose threads each start many loads, wait for them, compute and store.
struct Streaming {
  double bytes = 0;         ///< To and from memory, by the whole grid.
  double threads = 0;       ///< In the whole grid.
  double registers = 32;    ///< Of one thread.
  double instructions = 0;  ///< Of one thread.
  double round_trips = 1;   ///< How often a thread waits for its loads.
};

inline double streaming_microseconds(const Streaming& kernel, const Target& target) {
  constexpr double launch = 1.5;
  constexpr double memory_latency = 0.6;
  constexpr double cycles_per_microsecond = 1700;
  constexpr double lanes_per_sm = 128;
  constexpr double cycles_between_instructions = 2;
  const double sms = std::max(target.sm_count, 1);
  const double bandwidth = 0.9e3 * (target.memory_gb_per_second > 0 ? target.memory_gb_per_second : 2000);

  const double resident = sms * std::min(2048.0, 65536 / kernel.registers);
  const double lifetime = memory_latency * kernel.round_trips +
                          kernel.instructions * cycles_between_instructions / cycles_per_microsecond;
  const double waves = kernel.threads / resident * lifetime;
  const double issue = kernel.threads * kernel.instructions / (sms * lanes_per_sm * cycles_per_microsecond);
  const double memory = kernel.bytes / bandwidth;
  // The three limits overlap, but not wholly.
  return launch + lifetime + 0.8 * std::max({memory, waves, issue}) + 0.2 * (memory + waves + issue);
}

inline constexpr bool is_block_size(int threads) { return threads % 32 == 0 && threads <= 1024; }

}  // namespace kstamp::detail
