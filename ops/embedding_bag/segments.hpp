// The host's side of templates/embedding_bag/segments.cuh: the blocks that reduce one table's bags, and their
// cost.
#pragma once

#include "ops/embedding_bag/rows.hpp"

namespace kstamp::detail {

inline constexpr std::array segment_round_counts{1, 3, 8};

/// What follows from a tile.
struct SegmentBlock {
  static constexpr i64 bag_bytes = 24;

  i64 threads = 0;
  i64 lanes = 0;
  i64 unroll = 0;
  i64 groups = 0;
  i64 slices = 0;  ///< Blocks that share a row.
  i64 round = 0;   ///< Rows in flight.
  i64 staged = 0;  ///< Indices that are fetched together.
  i64 stage_bytes = 0;
  i64 partial_bytes = 0;
  i64 per_sm = 0;  ///< As threads and registers allow.

  i64 shared_bytes(i64 bags) const {
    return stage_bytes + round_up((bags + groups) * lanes * partial_bytes, 8) + (bags + 1) * bag_bytes;
  }
};

/// What some blocks ask of the GPU.
struct SegmentLoad {
  double bytes = 0;
  double waiting = 0;  ///< In microseconds, if DRAM had no limit to its bandwidth.
  double longest = 0;  ///< The microseconds of the slowest block.
};

class Segments : public RowReading {
 public:
  /// `gpu_share` is the part of the GPU that the table's blocks should fill.
  Segments(const EmbeddingBagDescriptor& bag, RowVectors vectors, const Target& target, double gpu_share = 1)
      : RowReading(bag, vectors, target), gpu_share_(gpu_share) {}

  /// THREADS, LANES, UNROLL and ROUNDS.
  std::vector<TileAxis> block_axes() const;
  /// Rejects what no kernel takes; else 0.
  double check_tile(int threads, int lanes, int unroll, Rejection reject) const;

  /// `least_staged` is what the kernel stages for another table.
  SegmentBlock block_of(int threads, int lanes, int unroll, i64 least_staged = 0) const;
  /// The blocks of one slice that fill the table's share of the GPU once.
  i64 blocks_to_fill(const SegmentBlock& block) const;
  /// The bags that give a block about `rounds` rounds of rows.
  i64 bags_to_fill(const SegmentBlock& block, int rounds) const;
  /// 1 unless the bags are long, and too few to even out over the GPU.
  i64 splits_to_fill(const SegmentBlock& block, int rounds) const;

  /// `shared_bytes` are those of the launch.
  SegmentLoad load_of(const SegmentBlock& block, i64 most_bags, double splits, i64 shared_bytes) const;
  double microseconds(const SegmentLoad& load) const;

  /// Of a kernel that has the constants of segments.cuh, LANES and MIN_BLOCKS.
  Launch unbound_launch(const std::string& name, const SegmentBlock& block, i64 shared_bytes,
                        std::optional<i64> dim = {}) const;

 private:
  double mean_length() const { return real(bag_.total_indices) / real(bag_.num_bags); }
  i64 stage_bytes(i64 places) const;

  double gpu_share_;
};

/// How many bags a block takes in each call. One well under the plan's bound takes fewer, so that it still
/// fills the GPU.
struct BlockBags {
  BlockBags(i64 most_bags, i64 bound, i64 blocks_to_fill)
      : most(most_bags), least_blocks(std::min(ceil_div(bound, most_bags), blocks_to_fill)) {}

  i64 in_call_of(i64 bags) const { return std::min(most, ceil_div(bags, least_blocks)); }

  i64 most;
  i64 least_blocks;
};

}  // namespace kstamp::detail
