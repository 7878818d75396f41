// Bags as a segmented reduction: templates/embedding_bag/segmented.cu.
//
// THREADS, LANES and UNROLL are stamped, and have at most 12 settings between them, which bounds the kernels
// that any mix of sizes needs. BAGS and SPLIT are launch arguments. Unless they are pinned, they give a block
// about ROUNDS rounds of rows at the mean length.
#include <algorithm>
#include <cmath>

#include "ops/embedding_bag/rows.hpp"

namespace kstamp::detail {
namespace {

constexpr i64 bag_bytes = 24;
constexpr std::array round_counts{1, 3, 8};
// Rounds are planned short of full, so that the usual block does not spill into one more.
constexpr double round_fill = 0.85;

/// What follows from a tile.
struct SegmentBlock {
  i64 threads = 0;
  i64 lanes = 0;
  i64 unroll = 0;
  i64 groups = 0;
  i64 slices = 0;         ///< Blocks that share a row.
  i64 round = 0;          ///< Rows in flight.
  i64 staged_rounds = 0;  ///< Rounds whose indices are fetched together.
  i64 stage_bytes = 0;
  i64 partial_bytes = 0;
  i64 per_sm = 0;  ///< As threads and registers allow.

  i64 shared_bytes(i64 bags) const {
    return stage_bytes + round_up((bags + groups) * lanes * partial_bytes, 8) + (bags + 1) * bag_bytes;
  }
};

class Segmented final : public RowStrategy {
 public:
  Segmented(const BagOp& op, const Target& target) : RowStrategy(op, target) {}

  std::string_view name() const override { return "segmented"; }
  std::string refusal() const override {
    return op_.is_lookup() ? "needs offsets, but \"offset\" is none" : "";
  }

  std::vector<TileAxis> axes() const override {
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
            {"ROUNDS", {round_counts.begin(), round_counts.end()}},
            {"BAGS", {0}},
            {"SPLIT", {1, 0}}};
  }

  double cost(TileValues& tile, Rejection reject) const override {
    if (const double fault = check_block(tile[threads], tile[unroll], reject); fault > 0) return fault;
    if (tile[lanes] > tile[threads]) return reject("LANES can be at most THREADS");
    const SegmentBlock block = block_of(tile);
    if (block.per_sm == 0) {
      return reject("{} threads with UNROLL {} need too many registers", block.threads, block.unroll);
    }
    if (is_redundant(block, tile)) return reject("the tile is no different from another");
    if (tile[bags] == 0) tile[bags] = static_cast<int>(bags_to_fill(block, tile[rounds]));
    if (tile[split] == 0) tile[split] = static_cast<int>(splits_to_fill(block, tile[rounds]));
    if (block.shared_bytes(tile[bags]) > target_.shared_per_block) {
      return reject("a block needs {} bytes of shared memory, but has {}", block.shared_bytes(tile[bags]),
                    target_.shared_per_block);
    }
    return estimate(block, tile[bags], tile[split]);
  }

  Recipe recipe(const TileValues& tile) const override {
    const SegmentBlock block = block_of(tile);
    Launch launch{row_kernel("segmented"),
                  {.block = {static_cast<std::uint32_t>(block.threads)},
                   .shared_bytes = static_cast<std::uint32_t>(block.shared_bytes(tile[bags])),
                   .overlap_prior = true},
                  {}};
    launch.kernel.constants.insert(launch.kernel.constants.end(),
                                   {{"Offset", type_of(op_.offset_dtype())},
                                    int_constant("THREADS", block.threads),
                                    int_constant("MIN_BLOCKS", block.per_sm),
                                    int_constant("LANES", block.lanes),
                                    int_constant("UNROLL", block.unroll),
                                    int_constant("STAGED_ROUNDS", block.staged_rounds),
                                    int_constant("STAGE_BYTES", block.stage_bytes),
                                    int_constant("PARTIAL_BYTES", block.partial_bytes),
                                    int_constant("BAG_BYTES", bag_bytes)});

    // A call well under the plan's bound takes fewer bags a block, so that it still fills the GPU.
    const i64 most_bags = tile[bags];
    const i64 least_blocks = std::min(ceil_div(bag_.num_bags, most_bags), blocks_to_fill(block));
    const int splits = tile[split];
    launch.bind = [&op = op_, most_bags, least_blocks, splits, slices = block.slices](const Call& call,
                                                                                      Binding& binding) {
      const i64 count = call.sizes[BagOp::num_bags];
      const i64 block_bags = std::min(most_bags, ceil_div(count, least_blocks));
      binding.pass(op.operands(call));
      binding.pass(call.workspace);
      binding.pass(static_cast<int>(block_bags));
      binding.set_grid(ceil_div(count, block_bags) * slices, splits);
    };
    Recipe recipe{.launches = {std::move(launch)}, .precision = fixed_order(bag_.dtype)};
    if (splits > 1) {
      recipe.launches.push_back(merge_launch(splits));
      recipe.workspace_bytes = static_cast<std::size_t>(bag_.num_bags * pieces_ * block.partial_bytes) *
                               static_cast<std::size_t>(splits);
    }
    return recipe;
  }

 private:
  enum AxisName { threads, lanes, unroll, rounds, bags, split };

  Launch merge_launch(int splits) const {
    constexpr std::uint32_t merge_threads = 64;
    const auto bind = [&op = op_, pieces = pieces_, splits](const Call& call, Binding& binding) {
      binding.pass(op.operands(call));
      binding.pass(call.workspace);
      binding.pass(splits);
      binding.set_grid(ceil_div(call.sizes[BagOp::num_bags] * pieces, merge_threads));
    };
    return {row_kernel("merge"), {.block = {merge_threads}, .overlap_prior = true}, bind};
  }

  double mean_length() const {
    return static_cast<double>(bag_.total_indices) / static_cast<double>(bag_.num_bags);
  }

  /// The blocks of one slice that fill the GPU once.
  i64 blocks_to_fill(const SegmentBlock& block) const {
    return ceil_div(block.per_sm * target_.sm_count, block.slices);
  }

  /// An upper bound on the size of the template's `Stage`.
  i64 stage_bytes(i64 places) const {
    constexpr std::size_t row_and_bag = 12;
    constexpr i64 padding = 24;
    const std::size_t weight = bag_.per_sample_weights ? size_of(accumulator_of(bag_.dtype)) : 0;
    const std::size_t index = bag_.argmax ? size_of(bag_.index) : 0;
    return round_up(places * static_cast<i64>(row_and_bag + weight + index) + padding, 16);
  }

  SegmentBlock block_of(const TileValues& tile) const {
    constexpr i64 entries_per_thread = 4;
    constexpr i64 most_staged_rounds = 16;
    SegmentBlock block{.threads = tile[threads], .lanes = tile[lanes], .unroll = tile[unroll]};
    block.groups = block.threads / block.lanes;
    block.slices = ceil_div(pieces_, block.lanes);
    block.round = block.groups * block.unroll;
    block.staged_rounds =
        std::clamp<i64>(entries_per_thread * block.threads / block.round, 1, most_staged_rounds);
    block.stage_bytes = stage_bytes(block.staged_rounds * block.round);
    block.partial_bytes = partial_bytes();
    block.per_sm = blocks_per_sm(tile[threads], tile[unroll]);
    return block;
  }

  i64 bags_to_fill(const SegmentBlock& block, int wanted_rounds) const {
    const double by_rows =
        round_fill * static_cast<double>(wanted_rounds * block.round) / std::max(mean_length(), 0.25);
    // Rows in flight take room in the L1 cache, which is what shared memory leaves.
    const i64 shared = std::min<i64>(target_.shared_per_sm * 2 / 3 / block.per_sm, target_.shared_per_block);
    const i64 by_memory =
        (shared - block.shared_bytes(0)) / (block.shared_bytes(2) - block.shared_bytes(0)) * 2;
    const i64 by_blocks = ceil_div(bag_.num_bags, blocks_to_fill(block));
    return std::clamp<i64>(std::min({static_cast<i64>(by_rows), by_memory, by_blocks}), 1, max_tile_value);
  }

  /// 1 unless the bags are long, and too few to even out over the GPU.
  i64 splits_to_fill(const SegmentBlock& block, int wanted_rounds) const {
    constexpr i64 most_waves = 4;
    constexpr i64 most_splits = 256;
    const double by_rows = mean_length() / (round_fill * static_cast<double>(wanted_rounds * block.round));
    const i64 by_blocks = most_waves * blocks_to_fill(block) / bag_.num_bags;
    return std::clamp<i64>(std::min(static_cast<i64>(by_rows), by_blocks), 1, most_splits);
  }

  /// Whether working out the tile's zeros would give a launch that another candidate has.
  bool is_redundant(const SegmentBlock& block, const TileValues& tile) const {
    if (tile[bags] != 0 && tile[split] != 0) return false;
    const auto worked_out = [&](int wanted_rounds) {
      return std::pair(tile[bags] == 0 ? bags_to_fill(block, wanted_rounds) : 0,
                       tile[split] == 0 ? splits_to_fill(block, wanted_rounds) : 0);
    };
    const auto own = worked_out(tile[rounds]);
    if (own.second == 1) return true;
    return !op_.pins().tile.contains("ROUNDS") &&
           std::any_of(round_counts.begin(), round_counts.end(),
                       [&](int other) { return other < tile[rounds] && worked_out(other) == own; });
  }

  /// A block's life: it waits for its offsets, for each stage of indices and for each round of rows, and then
  /// merges and stores its bags.
  static double block_time(const SegmentBlock& block, double block_bags, double rows) {
    constexpr double merge_microseconds = 0.008;
    constexpr double store_microseconds = 0.06;
    const double row_rounds = std::max(rows / static_cast<double>(block.round) + 0.5, 1.0);
    const double stages = std::max(row_rounds / static_cast<double>(block.staged_rounds), 1.0);
    const auto groups = static_cast<double>(block.groups);
    const double merges = std::min(groups, rows / static_cast<double>(block.unroll)) / block_bags;
    return (1 + stages + row_rounds) * load_microseconds + merges * merge_microseconds +
           std::ceil(block_bags / groups) * store_microseconds;
  }

  double estimate(const SegmentBlock& block, i64 most_bags, double splits) const {
    constexpr i64 reserved_shared = 1024;
    constexpr double sm_peak_bytes_per_microsecond = 90e3;
    // A slice's ends share sectors with its neighbours', and its DRAM bursts are shorter.
    constexpr double slice_overhead_bytes = 16;

    const auto block_bags = static_cast<double>(std::min(most_bags, bag_.num_bags));
    const auto runs = static_cast<double>(ceil_div(bag_.num_bags, most_bags));
    const auto slices = static_cast<double>(block.slices);
    const i64 resident = std::clamp<i64>(
        target_.shared_per_sm / (block.shared_bytes(most_bags) + reserved_shared), 1, block.per_sm);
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
    const double bulk = streaming_time(bytes, waves * block_time(block, block_bags, usual_rows / splits));
    const double longest = std::max(block_time(block, block_bags, most_rows / splits),
                                    most_rows / splits * slice_bytes / sm_peak_bytes_per_microsecond);
    // The second kernel starts, and reads the partials from L2, eight at a time.
    const double merging = splits > 1 ? 1.5 + 0.04 * splits : 0;
    // The GPU drains while the last long block ends.
    constexpr double exposed = 0.4;
    return std::max(bulk, longest) + exposed * std::min(bulk, longest) + merging;
  }
};

}  // namespace

std::unique_ptr<Strategy> segmented_strategy(const BagOp& op, const Target& target) {
  return std::make_unique<Segmented>(op, target);
}

}  // namespace kstamp::detail
