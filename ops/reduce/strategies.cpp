#include "ops/reduce/strategies.hpp"

#include <algorithm>

#include "ops/reduce/cost.hpp"

namespace kstamp::detail::reduce {
namespace {

enum TileIndex : std::size_t { columns_axis, rows_axis, items_axis, first_own_axis };

/// What both strategies share: the block's shape, and the cost model.
class TiledStrategy : public Strategy {
 public:
  TiledStrategy(const Geometry& geometry, const Target& target) : g_(geometry), target_(target) {}

  std::string refusal() const override { return {}; }
  std::string_view cost_model() const override { return "reduce"; }
  Rounding rounding() const override { return Rounding::power_of_two; }

 protected:
  /// The axes of `TileIndex`, and then `own`.
  std::vector<TileAxis> axes_with(const std::vector<TileAxis>& own) const {
    std::vector<int> columns;
    for (i64 count = g_.span; count <= 256; count *= 2) columns.push_back(static_cast<int>(count));
    // A block may also take exactly the innermost axis.
    const i64 inner = g_.column_extents[0];
    if (!g_.along_rows && inner <= 64 && std::ranges::count(columns, inner) == 0)
      columns.push_back(static_cast<int>(inner));
    std::vector<TileAxis> all{{"COLUMNS", std::move(columns)},
                              {"ROWS", {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}},
                              {"ITEMS", {1, 2, 3, 4, 5, 6, 7, 8, 12, 16}}};
    all.insert(all.end(), own.begin(), own.end());
    return all;
  }

  /// Whether a block has a useful size, and no item or half of its rows that the problem does not need.
  bool is_lean(const Tiling& t) const {
    if (t.threads() < 64 || t.threads() > 1024 || t.registers() > std::min<i64>(168, 65536 / t.threads()))
      return false;
    if (t.is_resident()) return t.rows * (t.items - 1) * t.parts < g_.rows && t.rows * t.parts / 2 < g_.rows;
    return t.repeats == 1 && t.items > 1 && (is_power_of_two(t.items) || g_.rows % (t.rows * t.items) == 0);
  }

  double cost_of(const Tiling& t, Rejection reject) const {
    constexpr i64 most_vectors = 32;
    if (t.threads() % 32 != 0 || t.threads() > 1024)
      return reject("COLUMNS times ROWS must be a multiple of 32, and at most 1024");
    if (g_.along_rows && t.rows % 32 != 0 && !is_power_of_two(t.rows))
      return reject("ROWS must be a power of two or a multiple of 32, since the innermost axis is reduced");
    if (t.columns % g_.span != 0)
      return reject("COLUMNS must be a multiple of {}, to hold whole groups", g_.span);
    if (t.items * t.repeats > most_vectors) return reject("a thread holds at most {} vectors", most_vectors);
    if (t.shared_bytes() > target_.shared_per_block)
      return reject("it needs more than the {} bytes of shared memory", target_.shared_per_block);
    return estimate_microseconds(t, target_);
  }

  Launch launch_of(std::string_view name, const TileValues& tile, const Tiling& t) const {
    Launch launch{
        {jit::Template::builtin(text("reduce/{}.cu", name)), text("reduce_{}", name), g_.constants()},
        {.block = {static_cast<std::uint32_t>(t.threads())},
         .shared_bytes = static_cast<std::uint32_t>(t.shared_bytes()),
         .overlap_prior = true},
        {}};
    launch.kernel.constants.push_back(int_constant("WARP_ROWS", t.warp_rows()));
    stamp_tile(tile, launch.kernel);
    return launch;
  }

  const Geometry& g_;
  const Target& target_;
};

/// templates/reduce/fused.cu.
class Fused final : public TiledStrategy {
 public:
  using TiledStrategy::TiledStrategy;

  std::string_view name() const override { return "fused"; }

  std::vector<TileAxis> axes() const override {
    return axes_with(
        {{"REPEATS", {1, 2, 4}}, {"CLUSTER", has_clusters() ? std::vector{1, 2, 4, 8} : std::vector{1}}});
  }

  bool worth_trying(const TileValues& tile) const override {
    const Tiling t = tiling(tile);
    return (t.parts == 1 || (t.repeats == 1 && t.threads() >= 128 && t.items > 1)) && is_lean(t);
  }

  double cost(TileValues& tile, Rejection reject) const override {
    const Tiling t = tiling(tile);
    if (t.parts > 1 && !has_clusters())
      return reject("CLUSTER needs the clusters of sm_90 or sm_100, but the target is {}",
                    target_.architecture());
    if (t.parts > 8) return reject("CLUSTER must be at most 8");
    return cost_of(t, reject);
  }

  Recipe recipe(const TileValues& tile) const override {
    const Tiling t = tiling(tile);
    Launch launch = launch_of("fused", tile, t);
    launch.kernel.constants.push_back(int_constant("BLOCKS_PER_SM", t.occupancy(target_)));
    launch.can_go_backwards = true;
    launch.shape.cluster = {static_cast<std::uint32_t>(t.parts)};
    launch.bind = [t](const Call& call, Binding& binding) {
      const ReduceParams params = t.g.params(call, t.parts);
      binding.pass(params);
      binding.set_grid(t.column_blocks(params.columns) * t.parts);
    };
    return {.launches = {std::move(launch)}, .precision = fixed_order(g_.definition->dtype)};
  }

 private:
  Tiling tiling(const TileValues& tile) const {
    return {g_,
            tile[columns_axis],
            tile[rows_axis],
            tile[items_axis],
            tile[first_own_axis],
            tile[first_own_axis + 1]};
  }
  bool has_clusters() const { return target_.compute_capability == 90 || target_.compute_capability == 100; }
};

/// templates/reduce/split_scan.cu and split_finish.cu.
class Split final : public TiledStrategy {
 public:
  using TiledStrategy::TiledStrategy;

  std::string_view name() const override { return "split"; }
  std::vector<TileAxis> axes() const override { return axes_with({{"BLOCKS_PER_SM", {1, 2, 3, 4}}}); }

  bool worth_trying(const TileValues& tile) const override {
    if (tile[columns_axis] * tile[rows_axis] < 128) return false;
    const Tiling t = tiling(tile);
    return t.chunks() > 1 && is_lean(t) && tile[first_own_axis] <= t.occupancy(target_);
  }

  double cost(TileValues& tile, Rejection reject) const override {
    const Tiling t = tiling(tile);
    if (tile[first_own_axis] > 16 || (tile[first_own_axis] > 1 && tile[first_own_axis] * t.threads() > 2048))
      return reject("BLOCKS_PER_SM must be at most 16, with at most 2048 threads in all");
    return cost_of(t, reject);
  }

  Recipe recipe(const TileValues& tile) const override {
    const Tiling t = tiling(tile);
    const auto launch_in_parts = [&](std::string_view name, i64 parts) {
      Launch launch = launch_of(name, tile, t);
      launch.kernel.constants.push_back({"REPEATS", 1});
      launch.bind = [t, parts](const Call& call, Binding& binding) {
        const ReduceParams params = t.g.params(call, t.parts);
        binding.pass(params);
        binding.set_grid(t.column_blocks(params.columns), parts);
      };
      return launch;
    };
    Launch finish = launch_in_parts("split_finish", g_.definition->is_elementwise() ? t.parts : 1);
    finish.shape.shared_bytes = static_cast<std::uint32_t>(t.groups() * g_.statistic_bytes());
    return {.launches = {launch_in_parts("split_scan", t.parts), std::move(finish)},
            .workspace_bytes = static_cast<std::size_t>(t.column_blocks(g_.columns()) * t.groups() * t.parts *
                                                        g_.statistic_bytes()),
            .precision = fixed_order(g_.definition->dtype)};
  }

 private:
  /// As many parts as fill the GPU once, at the largest batch.
  Tiling tiling(const TileValues& tile) const {
    Tiling t{g_, tile[columns_axis], tile[rows_axis], tile[items_axis], 1, 1, true};
    const i64 blocks = i64{target_.sm_count} * tile[first_own_axis];
    t.parts = std::clamp<i64>(blocks / std::max<i64>(t.column_blocks(g_.columns()), 1), 1, t.chunks());
    return t;
  }
};

}  // namespace

std::vector<std::unique_ptr<Strategy>> all_strategies(const Geometry& geometry, const Target& target) {
  std::vector<std::unique_ptr<Strategy>> all;
  all.push_back(std::make_unique<Fused>(geometry, target));
  all.push_back(std::make_unique<Split>(geometry, target));
  return all;
}

}  // namespace kstamp::detail::reduce
