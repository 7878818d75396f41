// One tile of direct_tiled: how it reads and writes, what it takes of an SM, and how long it runs.
#pragma once

#include <vector>

#include "kstamp/target.hpp"
#include "ops/conv/geometry.hpp"

namespace kstamp::detail::conv {

/// What the tensors allow whatever the tile. Vectors are the widest possible, in elements; the templates
/// conv/direct_loads.cuh and conv/direct_output.cuh say what each member means.
struct DirectAccess {
  DirectAccess(const Geometry& geometry, const Target& target);

  i64 reduction;  ///< Terms of one sum.
  i64 taps, channel_lanes, sum_bytes;
  bool taps_innermost, padded, flat_weights, along_channels, async;
  i64 pixel_vector, channel_vector, weight_vector, output_vector;
  std::vector<i64> runs;  ///< Every possible RUN, rising.
};

/// The constants of templates/conv/direct_tiled.cu.
struct DirectTile {
  i64 block_n, block_ow, split_k, thread_n, thread_ow, slices;
  i64 block_k = 0, stages = 0, blocks_per_sm = 0, run = 0;

  i64 threads() const { return slices * (block_n / thread_n) * (block_ow / thread_ow); }
  i64 steps(const DirectAccess& a) const { return ceil_div(a.reduction, block_k); }
  i64 channel_tiles(const Geometry& g) const { return g.groups * ceil_div(g.group_out(), block_n); }

  i64 pixel_vector(const DirectAccess& a) const { return lowest_bit(a.pixel_vector | block_ow); }
  i64 channel_vector(const DirectAccess& a) const { return lowest_bit(a.channel_vector | run); }
  i64 weight_vector(const DirectAccess& a) const { return lowest_bit(a.weight_vector | block_k); }
  i64 output_vector(const DirectAccess& a) const {
    return lowest_bit(a.output_vector | (a.along_channels ? block_n : block_ow));
  }

  i64 shared_bytes(const DirectAccess& a) const;
  /// An upper estimate of what a thread needs so as not to spill.
  i64 registers(const Geometry& g, const DirectAccess& a) const;
};

/// The RUN that gathers a step in the fewest instructions.
i64 cheapest_run(const DirectAccess& access, DirectTile tile);

/// Estimated microseconds.
double direct_cost(const Geometry& geometry, const Target& target, const DirectAccess& access,
                   const DirectTile& tile);

}  // namespace kstamp::detail::conv
