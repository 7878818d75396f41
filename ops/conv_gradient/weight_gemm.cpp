// The host side of templates/conv_gradient/weight_gemm.cu: gemm_packed_mma, gemm_mma and direct_tiled.
#include <algorithm>
#include <bit>

#include "ops/conv/pixel_runs.hpp"
#include "ops/conv/repack.hpp"
#include "ops/conv/tma.hpp"
#include "ops/conv/wgmma_constants.hpp"
#include "ops/conv/wgmma_pipeline.hpp"
#include "ops/conv_gradient/strategies.hpp"
#include "ops/conv_gradient/weight_gemm_tile.hpp"
#include "ops/conv_gradient/weight_split.hpp"

namespace kstamp::detail::conv {
namespace {

enum class Variant { packed_mma, mma, direct };

/// Single 16-bit elements can go neither by cp.async nor at any speed, so a copy that joins them pays.
Repack gainful_repack(const Geometry& g) {
  if (g.element_bytes() != 2) return {};
  const auto is_scattered = [&](const Operand& operand, bool may_join_pixels) {
    if (operand.extent[channel_axis] % 4 != 0) return false;
    if (!has_pixels_inside(operand)) return operand.vector_width() == 1;
    return !may_join_pixels || g.dynamic || volume(g.out) % 2 != 0 || operand.align < 4;
  };
  return {.input = is_scattered(g.input, g.maps_pixels_one_to_one()), .output = is_scattered(g.output, true)};
}

/// Whether gemm_mma reads in place an operand that wgmma would need a copy of. That can pay for a 1x1 filter,
/// and for the planes of an image, whose copy is mostly padding.
bool rivals_wgmma(const Geometry& g, const Target& target) {
  if (g.groups > 1 || !wgmma_refusal(g, target).empty()) return false;
  if (g.taps() > 1) return g.in_channels <= 4 && g.element_bytes() == 2 && has_pixels_innermost(g.input);
  if (g.in_channels * g.out_channels < 32) return false;  // Its products would be mostly zeros.
  return !(tma_can_address(g.input) && is_matrix(g, g.output)) &&
         !(planes_refusal(g, target).empty() && has_whole_planes(g.output));
}

class WeightGemm final : public SplitStrategy {
 public:
  WeightGemm(const Geometry& geometry, const Target& target, Variant variant)
      : SplitStrategy(geometry, target),
        variant_(variant),
        is_rival_(variant == Variant::mma && rivals_wgmma(geometry, target)),
        repack_(variant == Variant::packed_mma ? gainful_repack(geometry) : Repack{}),
        read_(geometry.in_channels > 0 && geometry.out_channels > 0 ? after_repack(geometry, repack_)
                                                                    : geometry) {}

  std::string_view name() const override {
    return variant_ == Variant::packed_mma ? "gemm_packed_mma" : by_mma() ? "gemm_mma" : "direct_tiled";
  }

  std::string refusal() const override {
    if (!by_mma()) return {};
    if (std::string reason = tensor_core_refusal(g_, target_); !reason.empty()) return reason;
    if (variant_ == Variant::packed_mma && !repack_.input && !repack_.output) {
      return "copies 16-bit operands whose channels are a multiple of 4 but would be read one by one, and "
             "the problem has none";
    }
    return {};
  }

  std::string_view cost_model() const override { return is_rival_ ? wgmma_cost_model : std::string_view(); }

  std::vector<TileAxis> axes() const override {
    std::vector<int> spans;
    for (const i64 channels : {16, 32}) {
      i64 groups = std::max<i64>(channels / std::max<i64>({g_.group_in(), g_.group_out(), 1}), 1);
      while (g_.groups % groups != 0) --groups;
      if (spans.empty() || spans.back() != groups) spans.push_back(static_cast<int>(groups));
    }
    if (!by_mma() && spans[0] > 1) spans.insert(spans.begin(), 1);
    const int depth =
        static_cast<int>((by_mma() ? 64 : 128) / std::max<i64>(g_.element_bytes(), by_mma() ? 2 : 4));
    return {{"PARTS", {0, 1}},
            {"SM_BLOCKS", {1, 2, 3, 4, 8}},
            {"BLOCK_GROUPS", spans},
            {"BLOCK_M", {16, 32, 64, 128, 256}},
            {"BLOCK_N", {16, 32, 64, 96, 128, 160, 192, 256}},
            {"BLOCK_K", {depth, by_mma() ? 2 * depth : depth / 2}},
            {"WARPS", {2, 4, 8}},
            {"STAGES", {0}}};
  }

  /// Leaves out tiles that are mostly padding or far too small, and blocks that an SM would run in turns.
  bool worth_trying(const TileValues& tile) const override {
    const i64 rows = span_rows(tile);
    const i64 columns = span_columns(tile);
    const auto suits = [](i64 block, i64 extent, i64 least) {
      return block >= std::min(least, extent / 2) &&
             round_up(extent, block) <= std::max<i64>(extent * 3 / 2, 32) + 15;
    };
    const i64 sums = i64{tile[block_m_axis]} * tile[block_n_axis];
    const i64 warps = tile[warps_axis];
    return suits(tile[block_m_axis], rows, 64) && suits(tile[block_n_axis], columns, 64) &&
           (warps == 2 ? sums <= 4096 : warps == 4 || sums >= 4096) &&
           sums * tile[sm_blocks_axis] <= 4 * 128 * 128 && SplitStrategy::worth_trying(tile);
  }

  double cost(TileValues& tile, Rejection reject) const override {
    const auto is_power = [&](std::size_t axis, i64 least, i64 most) {
      return tile[axis] >= least && tile[axis] <= most && lowest_bit(tile[axis]) == tile[axis];
    };
    if (g_.groups % tile[block_groups_axis] != 0 || span_columns(tile) > max_int32 - 4096)
      return reject("BLOCK_GROUPS must divide the {} groups, and leave under 2^31 columns", g_.groups);
    if (!is_power(warps_axis, 1, 8)) return reject("WARPS must be 1, 2, 4 or 8");
    if (const i64 least = by_mma() ? 32 / g_.element_bytes() : 8; !is_power(block_k_axis, least, 128))
      return reject("BLOCK_K must be a power of two from {} to 128", least);
    if (tile[block_m_axis] % 16 != 0 || tile[block_n_axis] % 16 != 0)
      return reject("BLOCK_M and BLOCK_N must be multiples of 16");
    const WeightGemmTile t = tile_of(tile);
    if (t.warps_n == 0) return reject("the WARPS must share BLOCK_M x BLOCK_N in multiples of 16 x 16");
    if (tile[stages_axis] == 0) tile[stages_axis] = static_cast<int>(best_stages(tile, t));
    if (tile[stages_axis] < 2 || tile[stages_axis] > 16) return reject("STAGES must be 2 to 16");
    const SplitGrid grid = grid_of(tile, t, tile[stages_axis]);
    if (settle(tile, grid, reject) == Rejection::impossible) return Rejection::impossible;

    constexpr double load_latency = 1000;
    constexpr double barrier_latency = 100;
    const double step = t.step_cycles(target_);
    const double ahead = t.input.async && t.output.async ? tile[stages_axis] - 1 : 1;
    const double latency = std::max(step * 4 / real(std::min<i64>(t.warps, 4)), load_latency / ahead);
    const double time =
        microseconds(tile, grid, ceil_div(std::max<i64>(g_.batch, 1) * volume(g_.out), t.block_k), step,
                     latency + barrier_latency, real(t.block_m * t.block_n) / 8);
    if (!is_rival_) return time;
    const WgmmaConstants& fitted = wgmma_constants();
    return fitted.mma_weight_gradient_launch_microseconds +
           (time - launch_microseconds) * fitted.mma_weight_gradient_factor *
               (1 + fitted.mma_weight_gradient_size_penalty * real(t.block_m * t.block_n) / (128 * 128));
  }

  Recipe recipe(const TileValues& tile) const override {
    const WeightGemmTile t = tile_of(tile);
    Recipe recipe{.precision = fixed_order(g_.dtype, by_mma() ? g_.math : Math::exact)};
    const Geometry g = add_repack(recipe, g_, repack_);
    jit::KernelSpec kernel{jit::Template::builtin("conv_gradient/weight_gemm.cu"),
                           "conv_weight_gemm",
                           {{"MMA", by_mma()},
                            {"PADDED", g.padding != Triple{} || g.padding_end != Triple{}},
                            {"OUTPUT_ALONG", t.output.along},
                            {"INPUT_ALONG", t.input.along},
                            int_constant("OUTPUT_WIDTH", t.output.width),
                            int_constant("INPUT_WIDTH", t.input.width),
                            int_constant("OUTPUT_LANES", t.output.lanes),
                            int_constant("INPUT_LANES", t.input.lanes),
                            int_constant("CHUNK", t.chunk),
                            int_constant("WARPS_N", t.warps_n)}};
    add_launches(
        recipe, g, tile, grid_of(tile, t, tile[stages_axis]), std::move(kernel),
        [depth = t.block_k](const ConvParams& params) { return ceil_div(pixels_of(params), depth); });
    return recipe;
  }

 private:
  enum OwnAxis : std::size_t {
    block_groups_axis = first_own_axis,
    block_m_axis,
    block_n_axis,
    block_k_axis,
    warps_axis,
    stages_axis
  };

  bool by_mma() const { return variant_ != Variant::direct; }
  i64 span_rows(const TileValues& tile) const { return tile[block_groups_axis] * g_.group_out(); }
  i64 span_columns(const TileValues& tile) const {
    return tile[block_groups_axis] * g_.group_in() * g_.taps();
  }

  i64 tiles(const TileValues& tile) const override {
    return ceil_div(g_.groups, tile[block_groups_axis]) * ceil_div(span_rows(tile), tile[block_m_axis]) *
           ceil_div(span_columns(tile), tile[block_n_axis]);
  }

  WeightGemmTile tile_of(const TileValues& v) const {
    return {read_,           target_,         by_mma(),        v[block_groups_axis],
            v[block_m_axis], v[block_n_axis], v[block_k_axis], v[warps_axis]};
  }

  SplitGrid grid_of(const TileValues& tile, const WeightGemmTile& t, i64 stages) const {
    return {tiles(tile), 32 * t.warps, t.registers(), stages * t.stage_bytes(), by_mma() ? 4 : 2, by_mma()};
  }

  /// As many as leave room for the blocks that an SM gets, and for the L1 cache that narrow copies need.
  i64 best_stages(const TileValues& tile, const WeightGemmTile& t) const {
    if (!t.input.async || !t.output.async || t.registers() > most_registers) return 2;
    const i64 given = std::max<i64>(tile[sm_blocks_axis], ceil_div(tiles(tile), target_.sm_count));
    const i64 blocks = std::max<i64>(std::min(given, blocks_per_sm(grid_of(tile, t, 2))), 1);
    const bool needs_cache = t.input.width * g_.element_bytes() < 16;
    const i64 room = target_.shared_per_sm * (needs_cache ? 7 : 8) / 8;
    return std::clamp<i64>((room / blocks - 1280) / t.stage_bytes(), 2, by_mma() ? 5 : 3);
  }

  Variant variant_;
  bool is_rival_;  ///< Whether it is ranked with the wgmma strategies.
  Repack repack_;
  Geometry read_;  ///< As the kernel reads it.
};

}  // namespace

void add_weight_gemm(Strategies& strategies, const Geometry& geometry, const Target& target) {
  for (const Variant variant : {Variant::packed_mma, Variant::mma, Variant::direct})
    strategies.push_back(std::make_unique<WeightGemm>(geometry, target, variant));
}

}  // namespace kstamp::detail::conv
