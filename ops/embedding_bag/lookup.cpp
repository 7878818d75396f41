// The plain lookup: templates/embedding_bag/lookup.cu.
#include <algorithm>

#include "ops/embedding_bag/rows.hpp"

namespace kstamp::detail {
namespace {

class Lookup final : public Strategy, RowReading {
 public:
  Lookup(const BagOp& op, const Target& target)
      : RowReading(op.descriptor(), vectors_of(op), target), op_(op) {}

  std::string_view name() const override { return "lookup"; }
  std::string refusal() const override { return op_.is_lookup() ? "" : "needs \"offset\" to be none"; }
  std::vector<TileAxis> axes() const override {
    return {{"THREADS", {256, 128, 512}}, {"UNROLL", {1, 2, 4, 8}}};
  }

  double cost(TileValues& tile, Rejection reject) const override {
    if (const double fault = check_block(tile[threads], tile[unroll], reject); fault > 0) return fault;
    const i64 resident = blocks_per_sm(tile[threads], tile[unroll]);
    if (resident == 0)
      return reject("{} threads with UNROLL {} need too many registers", tile[threads], tile[unroll]);

    // A block waits for its indices, then for its rows, and then stores them one after another.
    constexpr double store_microseconds = 0.03;
    const i64 pieces = bag_.num_bags * pieces_;
    const auto blocks = static_cast<double>(ceil_div(pieces, i64{tile[threads]} * tile[unroll]));
    const double waves = std::max(blocks / static_cast<double>(resident * target_.sm_count), 1.0);
    return streaming_time(2 * static_cast<double>(pieces * piece_bytes_),
                          waves * (2 * load_microseconds + tile[unroll] * store_microseconds));
  }

  Recipe recipe(const TileValues& tile) const override {
    Launch launch{row_kernel("lookup"),
                  {.block = {static_cast<std::uint32_t>(tile[threads])}, .overlap_prior = true},
                  {}};
    stamp_tile(tile, launch.kernel);
    launch.bind = [&op = op_, pieces = pieces_, per_block = tile[threads] * tile[unroll]](const Call& call,
                                                                                          Binding& binding) {
      binding.pass(op.operands(call));
      binding.set_grid(ceil_div(call.sizes[BagOp::num_bags] * pieces, per_block));
    };
    return {.launches = {std::move(launch)}, .precision = fixed_order(bag_.dtype)};
  }

 private:
  enum AxisName { threads, unroll };

  const BagOp& op_;
};

}  // namespace

std::unique_ptr<Strategy> lookup_strategy(const BagOp& op, const Target& target) {
  return std::make_unique<Lookup>(op, target);
}

}  // namespace kstamp::detail
