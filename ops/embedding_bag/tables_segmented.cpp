// The bags of many tables as one segmented reduction: templates/embedding_bag/segmented_tables.cu.
//
// Each table has blocks of its own, which are planned as if it were alone on its share of the GPU. LANES and
// BAGS are upper bounds: a narrow table has fewer lanes, and so more groups.
#include <algorithm>

#include "ops/embedding_bag/segments.hpp"
#include "ops/embedding_bag/tables_op.hpp"

namespace kstamp::detail {
namespace {

class SegmentedTables final : public Strategy {
 public:
  SegmentedTables(const TablesOp& op, const Target& target) : op_(op), target_(target) {
    const auto traffic_of = [](const EmbeddingBagDescriptor& bag) {
      return real(bag.total_indices + bag.num_bags + 1) * real(bag.embedding_dim);
    };
    double traffic = 0;
    for (const EmbeddingBagDescriptor& bag : op.tables()) traffic += traffic_of(bag);
    const RowVectors vectors = op.vectors();
    for (const EmbeddingBagDescriptor& bag : op.tables())
      tables_.emplace_back(bag, vectors, target, traffic_of(bag) / traffic);
  }

  std::string_view name() const override { return "segmented"; }
  std::string refusal() const override { return {}; }

  std::vector<TileAxis> axes() const override {
    std::vector<TileAxis> all = std::ranges::max_element(tables_, {}, &Segments::pieces)->block_axes();
    all.push_back({"BAGS", {0}});
    return all;
  }

  double cost(TileValues& tile, Rejection reject) const override {
    if (const double fault = tables_[0].check_tile(tile[threads], tile[lanes], tile[unroll], reject);
        fault > 0)
      return fault;
    const Blocks blocks = blocks_of(tile);
    if (blocks.shared_bytes > target_.shared_per_block) {
      return reject("a block needs {} bytes of shared memory, but has {}", blocks.shared_bytes,
                    target_.shared_per_block);
    }
    tile[bags] = static_cast<int>(std::ranges::max(blocks.bags));
    SegmentLoad whole;
    for (std::size_t i = 0; i < tables_.size(); ++i) {
      const SegmentLoad own = tables_[i].load_of(blocks.shapes[i], blocks.bags[i], 1, blocks.shared_bytes);
      whole = {whole.bytes + own.bytes, whole.waiting + own.waiting, std::max(whole.longest, own.longest)};
    }
    return tables_[0].microseconds(whole);
  }

  Recipe recipe(const TileValues& tile) const override {
    const Blocks blocks = blocks_of(tile);
    const EmbeddingBagDescriptor& first = op_.tables()[0];
    const bool has_one_width =
        std::ranges::count(op_.tables(), first.embedding_dim, &EmbeddingBagDescriptor::embedding_dim) ==
        std::ssize(tables_);
    SegmentBlock stamped = blocks.shapes[0];
    stamped.lanes = tile[lanes];
    Launch launch = tables_[0].unbound_launch("segmented_tables", stamped, blocks.shared_bytes,
                                              has_one_width ? first.embedding_dim : 0);

    struct Run {
      BlockBags bags;
      i64 slices;
    };
    std::vector<Run> runs;
    for (std::size_t i = 0; i < tables_.size(); ++i) {
      const SegmentBlock& shape = blocks.shapes[i];
      runs.push_back({{blocks.bags[i], first.num_bags, tables_[i].blocks_to_fill(shape)}, shape.slices});
    }
    launch.bind = [&op = op_, runs](const Call& call, Binding& binding) {
      const i64 count = call.sizes[TablesOp::num_bags];
      BlockRuns passed{};
      i64 grid = 0;
      for (std::size_t i = 0; i < MAX_TABLES; ++i) {
        if (i < runs.size()) {
          passed.bags[i] = static_cast<int>(runs[i].bags.in_call_of(count));
          grid += ceil_div(count, passed.bags[i]) * runs[i].slices;
        }
        passed.ends[i] = static_cast<unsigned>(grid);
      }
      binding.pass(op.operands(call));
      binding.pass(passed);
      binding.set_grid(grid);
    };
    return {.launches = {std::move(launch)}, .precision = fixed_order(first.dtype)};
  }

 private:
  enum AxisName { threads, lanes, unroll, rounds, bags };

  /// What follows from a tile, for each table.
  struct Blocks {
    std::vector<SegmentBlock> shapes{};
    std::vector<i64> bags{};
    i64 shared_bytes = 0;  ///< Of the launch.
  };

  Blocks blocks_of(const TileValues& tile) const {
    const auto shape_of = [&](const Segments& table, i64 staged) {
      return table.block_of(tile[threads], even_lanes(table.pieces(), tile[lanes]), tile[unroll], staged);
    };
    i64 staged = 0;
    for (const Segments& table : tables_) staged = shape_of(table, staged).staged;
    Blocks blocks;
    for (const Segments& table : tables_) {
      const SegmentBlock& shape = blocks.shapes.emplace_back(shape_of(table, staged));
      const i64 filling = table.bags_to_fill(shape, tile[rounds]);
      blocks.bags.push_back(tile[bags] == 0 ? filling : std::min<i64>(filling, tile[bags]));
      blocks.shared_bytes = std::max(blocks.shared_bytes, shape.shared_bytes(blocks.bags.back()));
    }
    return blocks;
  }

  const TablesOp& op_;
  const Target& target_;
  std::vector<Segments> tables_;
};

}  // namespace

std::unique_ptr<Strategy> segmented_strategy(const TablesOp& op, const Target& target) {
  return std::make_unique<SegmentedTables>(op, target);
}

}  // namespace kstamp::detail
