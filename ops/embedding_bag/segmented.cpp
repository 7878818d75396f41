// Bags as a segmented reduction: templates/embedding_bag/segmented.cu.
//
// THREADS, LANES and UNROLL are stamped, and have at most 12 settings between them, which bounds the kernels
// that any mix of sizes needs. BAGS and SPLIT are launch arguments. Unless they are pinned, they give a block
// about ROUNDS rounds of rows at the mean length.
#include <algorithm>

#include "ops/embedding_bag/segments.hpp"

namespace kstamp::detail {
namespace {

class Segmented final : public Strategy, Segments {
 public:
  Segmented(const BagOp& op, const Target& target)
      : Segments(op.descriptor(), vectors_of(op), target), op_(op) {}

  std::string_view name() const override { return "segmented"; }
  std::string refusal() const override {
    return op_.is_lookup() ? "needs offsets, but \"offset\" is none" : "";
  }

  std::vector<TileAxis> axes() const override {
    std::vector<TileAxis> all = block_axes();
    all.insert(all.end(), {{"BAGS", {0}}, {"SPLIT", {1, 0}}});
    return all;
  }

  double cost(TileValues& tile, Rejection reject) const override {
    if (const double fault = check_tile(tile[threads], tile[lanes], tile[unroll], reject); fault > 0)
      return fault;
    const SegmentBlock block = block_of(tile[threads], tile[lanes], tile[unroll]);
    if (is_redundant(block, tile)) return reject("the tile is no different from another");
    if (tile[bags] == 0) tile[bags] = static_cast<int>(bags_to_fill(block, tile[rounds]));
    if (tile[split] == 0) tile[split] = static_cast<int>(splits_to_fill(block, tile[rounds]));
    if (block.shared_bytes(tile[bags]) > target_.shared_per_block) {
      return reject("a block needs {} bytes of shared memory, but has {}", block.shared_bytes(tile[bags]),
                    target_.shared_per_block);
    }
    // The second kernel starts, and reads the partials from L2, eight at a time.
    const double merging = tile[split] > 1 ? 1.5 + 0.04 * tile[split] : 0;
    return microseconds(load_of(block, tile[bags], tile[split], block.shared_bytes(tile[bags]))) + merging;
  }

  Recipe recipe(const TileValues& tile) const override {
    const SegmentBlock block = block_of(tile[threads], tile[lanes], tile[unroll]);
    Launch launch = unbound_launch("segmented", block, block.shared_bytes(tile[bags]));
    const BlockBags per_block(tile[bags], bag_.num_bags, blocks_to_fill(block));
    const int splits = tile[split];
    launch.bind = [&op = op_, per_block, splits, slices = block.slices](const Call& call, Binding& binding) {
      const i64 count = call.sizes[BagOp::num_bags];
      const i64 block_bags = per_block.in_call_of(count);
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
           std::any_of(segment_round_counts.begin(), segment_round_counts.end(),
                       [&](int other) { return other < tile[rounds] && worked_out(other) == own; });
  }

  const BagOp& op_;
};

}  // namespace

std::unique_ptr<Strategy> segmented_strategy(const BagOp& op, const Target& target) {
  return std::make_unique<Segmented>(op, target);
}

}  // namespace kstamp::detail
