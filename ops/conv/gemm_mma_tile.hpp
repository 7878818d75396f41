// One tile of templates/conv/gemm_mma.cu: what it takes of an SM, and how long it runs.
#pragma once

#include "ops/conv/repack.hpp"

namespace kstamp::detail::conv {

enum class MmaLoader { sync, async, tma };

/// The constants of a tile's estimate. These suit any GPU roughly.
struct MmaRates {
  double launch_microseconds = 2;
  double cycles_per_microsecond = 1500;
  double memory_bytes_per_cycle = 10;  ///< An SM's share, as is the next.
  double cache_bytes_per_cycle = 40;
  double load_latency = 800;
  double barrier_latency = 80;
  double start_and_end_latency = 2000;
  double results_per_cycle = 10;
  double latency_per_result = 0;        ///< Of the epilogue, for each result of a thread.
  double warps_for_half_bandwidth = 0;  ///< On an SM.
  double input_access_factor = 1;       ///< What an access to the input costs, over one to the weight.
  double exposed_share = 0.5;           ///< Of a block's idle time, what the others on its SM do not fill.
  double crowding_penalty = 0;          ///< For a grid of fewer blocks than SMs.
};

/// One of the six strategies, and how it reads one problem's operands.
struct MmaPolicy {
  MmaLoader loader = MmaLoader::sync;
  bool cmma = false;
  Repack repack{};
  // As templates/conv/mma_gather.cuh describes them.
  i64 input_width = 1;
  i64 weight_width = 1;
  i64 tap_pitch = 1;
};

struct MmaTile {
  const Geometry& g;
  const MmaPolicy& policy;
  i64 block_m, block_n, block_k, warps, stages;

  i64 threads() const { return 32 * warps; }
  i64 row_bytes() const { return block_k * g.element_bytes(); }
  i64 steps() const;
  i64 channel_tiles() const { return g.groups * ceil_div(g.group_out(), block_n); }

  /// The width of the grid of warps that gives each the squarest share; 0 if there is no legal one.
  i64 warps_n() const;
  // The rest needs `warps_n() > 0`.
  i64 warp_m() const { return block_m * warps_n() / warps; }
  i64 warp_n() const { return block_n / warps_n(); }
  i64 shared_bytes() const;
  /// An estimate of what a thread needs so as not to spill.
  i64 registers() const;
  /// How many blocks an SM holds at once.
  i64 blocks_per_sm(const Target& target) const;
  double microseconds(const Target& target, const MmaRates& rates) const;
};

}  // namespace kstamp::detail::conv
