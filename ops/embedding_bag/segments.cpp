#include "ops/embedding_bag/segments.hpp"

#include <algorithm>
#include <cmath>

namespace kstamp::detail {
namespace {

// Rounds are planned short of full, so that the usual block does not spill into one more.
constexpr double round_fill = 0.85;

/// A block's life: it waits for its offsets, for each stage of indices and for each round of rows, and then
/// merges and stores its bags.
double block_time(const SegmentBlock& block, double block_bags, double rows) {
  constexpr double merge_microseconds = 0.008;
  constexpr double store_microseconds = 0.06;
  const double row_rounds = std::max(rows / static_cast<double>(block.round) + 0.5, 1.0);
  const double stages = std::max(row_rounds / static_cast<double>(block.staged / block.round), 1.0);
  const auto groups = static_cast<double>(block.groups);
  const double merges = std::min(groups, rows / static_cast<double>(block.unroll)) / block_bags;
  return (1 + stages + row_rounds) * load_microseconds + merges * merge_microseconds +
         std::ceil(block_bags / groups) * store_microseconds;
}

}  // namespace

std::vector<TileAxis> Segments::block_axes() const {
  // A whole row reads best. Slices of about a cache line spread a long bag over several SMs.
  constexpr i64 most_lanes = 128;
  constexpr i64 line_bytes = 128;
  const int whole = even_lanes(pieces_, most_lanes);
  const int slice = even_lanes(pieces_, std::min(line_bytes / piece_bytes_, ceil_div(pieces_, 2)));
  // Narrow pieces need more loads to keep as many bytes in flight.
  const int loads = piece_bytes_ >= 8 ? 8 : 16;
  // An SM should hold two of the largest, so that one reads rows while the other waits for its indices.
  const int most_threads = blocks_per_sm(512, loads) >= 2 ? 512 : 384;
  return {{"THREADS", {128, 256, most_threads}},
          {"LANES", slice == whole ? std::vector{whole} : std::vector{whole, slice}},
          {"UNROLL", {loads, loads / 2}},
          {"ROUNDS", {segment_round_counts.begin(), segment_round_counts.end()}}};
}

double Segments::check_tile(int threads, int lanes, int unroll, Rejection reject) const {
  if (const double fault = check_block(threads, unroll, reject); fault > 0) return fault;
  if (lanes > threads) return reject("LANES can be at most THREADS");
  if (blocks_per_sm(threads, unroll) > 0) return 0;
  return reject("{} threads with UNROLL {} need too many registers", threads, unroll);
}

/// An upper bound on the size of the template's `Stage`.
i64 Segments::stage_bytes(i64 places) const {
  constexpr std::size_t row_and_bag = 12;
  constexpr i64 padding = 24;
  const std::size_t weight = bag_.per_sample_weights ? size_of(accumulator_of(bag_.dtype)) : 0;
  const std::size_t index = bag_.argmax ? size_of(bag_.index) : 0;
  return round_up(places * static_cast<i64>(row_and_bag + weight + index) + padding, 16);
}

SegmentBlock Segments::block_of(int threads, int lanes, int unroll, i64 least_staged) const {
  constexpr i64 entries_per_thread = 4;
  constexpr i64 most_staged_rounds = 16;
  SegmentBlock block{.threads = threads, .lanes = lanes, .unroll = unroll};
  block.groups = block.threads / block.lanes;
  block.slices = ceil_div(pieces_, block.lanes);
  block.round = block.groups * block.unroll;
  const i64 staged_rounds =
      std::clamp<i64>(entries_per_thread * block.threads / block.round, 1, most_staged_rounds);
  block.staged = std::max(staged_rounds * block.round, least_staged);
  block.stage_bytes = stage_bytes(block.staged);
  block.partial_bytes = partial_bytes();
  block.per_sm = blocks_per_sm(threads, unroll);
  return block;
}

i64 Segments::blocks_to_fill(const SegmentBlock& block) const {
  const auto blocks = static_cast<i64>(gpu_share_ * real(block.per_sm * target_.sm_count));
  return ceil_div(std::max<i64>(blocks, 1), block.slices);
}

i64 Segments::bags_to_fill(const SegmentBlock& block, int rounds) const {
  const double by_rows =
      round_fill * static_cast<double>(rounds * block.round) / std::max(mean_length(), 0.25);
  // Rows in flight take room in the L1 cache, which is what shared memory leaves.
  const i64 shared = std::min<i64>(target_.shared_per_sm * 2 / 3 / block.per_sm, target_.shared_per_block);
  const i64 by_memory =
      (shared - block.shared_bytes(0)) / (block.shared_bytes(2) - block.shared_bytes(0)) * 2;
  const i64 by_blocks = ceil_div(bag_.num_bags, blocks_to_fill(block));
  return std::clamp<i64>(std::min({static_cast<i64>(by_rows), by_memory, by_blocks}), 1, max_tile_value);
}

i64 Segments::splits_to_fill(const SegmentBlock& block, int rounds) const {
  constexpr i64 most_waves = 4;
  constexpr i64 most_splits = 256;
  const double by_rows = mean_length() / (round_fill * static_cast<double>(rounds * block.round));
  const i64 by_blocks = most_waves * blocks_to_fill(block) / bag_.num_bags;
  return std::clamp<i64>(std::min(static_cast<i64>(by_rows), by_blocks), 1, most_splits);
}

SegmentLoad Segments::load_of(const SegmentBlock& block, i64 most_bags, double splits,
                              i64 shared_bytes) const {
  constexpr i64 reserved_shared = 1024;
  constexpr double sm_peak_bytes_per_microsecond = 90e3;
  // A slice's ends share sectors with its neighbours', and its DRAM bursts are shorter.
  constexpr double slice_overhead_bytes = 16;

  const auto block_bags = static_cast<double>(std::min(most_bags, bag_.num_bags));
  const auto runs = static_cast<double>(ceil_div(bag_.num_bags, most_bags));
  const auto slices = static_cast<double>(block.slices);
  const i64 resident =
      std::clamp<i64>(target_.shared_per_sm / (shared_bytes + reserved_shared), 1, block.per_sm);
  const double waves = runs * slices * splits / static_cast<double>(resident * target_.sm_count);

  // Lengths are taken to be exponential. The longest block is the maximum of `runs` gamma variables.
  const double usual_rows = block_bags * mean_length();
  const double spread = std::log(runs);
  const double most_rows =
      std::min(usual_rows + mean_length() * (std::sqrt(2 * (block_bags - 1) * spread) + spread),
               static_cast<double>(bag_.total_indices));

  const double slice_bytes =
      static_cast<double>(pieces_ * piece_bytes_) / slices + (block.slices > 1 ? slice_overhead_bytes : 0);
  const double bytes =
      (static_cast<double>(bag_.total_indices) + static_cast<double>(bag_.num_bags)) * slice_bytes * slices;
  const double longest = std::max(block_time(block, block_bags, most_rows / splits),
                                  most_rows / splits * slice_bytes / sm_peak_bytes_per_microsecond);
  return {bytes, waves * block_time(block, block_bags, usual_rows / splits), longest};
}

double Segments::microseconds(const SegmentLoad& load) const {
  // The GPU drains while the last long block ends.
  constexpr double exposed = 0.4;
  const double bulk = streaming_time(load.bytes, load.waiting);
  return std::max(bulk, load.longest) + exposed * std::min(bulk, load.longest);
}

Launch Segments::unbound_launch(const std::string& name, const SegmentBlock& block, i64 shared_bytes,
                                std::optional<i64> dim) const {
  Launch launch{row_kernel(name, dim),
                {.block = {static_cast<std::uint32_t>(block.threads)},
                 .shared_bytes = static_cast<std::uint32_t>(shared_bytes),
                 .overlap_prior = true},
                {}};
  launch.kernel.constants.insert(launch.kernel.constants.end(),
                                 {{"Offset", type_of(offset_dtype_of(bag_))},
                                  int_constant("THREADS", block.threads),
                                  int_constant("MIN_BLOCKS", block.per_sm),
                                  int_constant("LANES", block.lanes),
                                  int_constant("UNROLL", block.unroll),
                                  int_constant("STAGED", block.staged),
                                  int_constant("STAGE_BYTES", block.stage_bytes),
                                  int_constant("PARTIAL_BYTES", block.partial_bytes),
                                  int_constant("BAG_BYTES", SegmentBlock::bag_bytes)});
  return launch;
}

}  // namespace kstamp::detail
