// The host side of templates/conv/stacked_wgmma.cu.
#include <algorithm>

#include "ops/conv/patches.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr std::size_t rows_at_once_axis = 8;
constexpr i64 max_channels = 32;  // With more, halo_wgmma fills enough of its rows to win.
constexpr i64 max_slabs = 8;
// A step's products are unrolled, and each takes milliseconds to compile.
constexpr i64 max_side = 9;
constexpr i64 max_reach = 12;
constexpr i64 most_products = 110;
// A thread's, beside its sums.
constexpr i64 share_registers = 48;  // Rows are taken at once while their shares fit in these.
constexpr i64 other_registers = 24;

class StackedWgmma final : public SlicedStrategy {
 public:
  StackedWgmma(const Geometry& geometry, const Target& target, Filter filter)
      : SlicedStrategy(geometry, target, filter,
                       geometry.out_channels > 8 && tma_can_store_patches(geometry)) {}

  std::string_view name() const override { return "stacked_wgmma"; }

  std::string refusal() const override {
    if (std::string reason = sliced_refusal(); !reason.empty()) return reason;
    if (g_.groups != 1) return text("takes no groups, but \"groups\" is {}", g_.groups);
    if (std::string reason = patches_refusal(g_, 1); !reason.empty()) return reason;
    if (g_.out_channels > max_channels)
      return text("makes at most {} channels, but the problem has {}", max_channels, g_.out_channels);
    if (g_.kernel[1] == 1) return "needs a filter of several rows";
    if (std::max(g_.kernel[1], g_.kernel[2]) > max_side || std::max(reach(1), reach(2)) > max_reach)
      return text("takes a filter of up to {0} x {0} that reaches at most {1} pixels", max_side, max_reach);
    return {};
  }

  bool recommended() const override { return fills_tma_rows(g_); }

  std::vector<TileAxis> axes() const override {
    std::vector<int> widths{static_cast<int>(least_width())};
    if (g_.out_channels > 16) widths.push_back(32);
    std::vector<int> depths;
    for (const int bytes : {128, 64, 32}) {
      if (bytes == 32 || g_.in_channels * g_.element_bytes() > bytes / 2)
        depths.push_back(bytes / static_cast<int>(g_.element_bytes()));
    }
    return {{"BLOCK_M", {128, 192, 256, 320, 384, 512, 576, 640, 768, 896, 1024}},
            {"BLOCK_N", widths},
            {"BLOCK_K", depths},
            {"CONSUMERS", {1, 2, 3}},
            {"TEAMS", {1}},
            {"SPLIT_K", {1}},
            {"BLOCKS_PER_SM", {1, 2, 3}},
            {"STAGES", {0}},
            {"ROWS_AT_ONCE", {0}}};
  }

  bool worth_trying(const TileValues& values) const override {
    const WgmmaTile t(values);
    // Results that threads store themselves need their addresses, and those of the pixel operands.
    const i64 for_sites = staged_output_ ? 0 : slabs(t) * (4 + 8 * g_.live_pixel_operands());
    if (t.spare_registers() < row_registers(t) + other_registers + for_sites) return false;
    // A lone warpgroup would leave the tensor cores idle while it adds.
    const i64 together = t.consumers * t.blocks_per_sm;
    const i64 products = patch_rows(t) * g_.kernel[2] * t.block_k * g_.element_bytes() / 32;
    return together >= 2 && together <= 4 && slabs(t) >= 2 && products <= most_products &&
           (t.block_n >= g_.out_channels || g_.kernel[1] > 5);
  }

  double cost(TileValues& values, Objection object) const override {
    const WgmmaTile t(values);
    if (!fits_a_swizzle(g_, t, object)) return Objection::impossible;
    if (t.block_m % (64 * t.consumers) != 0 || slabs(t) > max_slabs)
      return object("each of the CONSUMERS takes a multiple of 64 rows of BLOCK_M, up to {}", 64 * max_slabs);
    if (t.block_n % least_width() != 0 || t.block_n * g_.kernel[1] > max_columns)
      return object("BLOCK_N must be a multiple of {}, up to {}", least_width(), max_columns / g_.kernel[1]);
    const i64 room = t.spare_registers() - other_registers;
    int& rows = values[rows_at_once_axis];
    if (rows == 0)
      rows = static_cast<int>(
          std::clamp<i64>(std::min(room, share_registers) / row_registers(t), 1, patch_rows(t)));
    if (rows * row_registers(t) > room)
      return object("the sums and ROWS_AT_ONCE rows' shares do not fit the consumers' registers");
    WgmmaMainloop mainloop = mainloop_of(t, source_of(t));
    mainloop.stacked = {
        .taps = g_.kernel[1], .patch_rows = patch_rows(t), .waits = ceil_div(patch_rows(t), rows)};
    return fit_wgmma_tile(g_, target_, values, mainloop, object);
  }

  Recipe recipe(const TileValues& values) const override {
    const WgmmaTile t(values);
    const PatchTiling tiling = tiling_of(t);
    return sliced_recipe(values, source_of(t), tiling.maps(8), [&](const Geometry&) {
      std::vector<jit::Constant> constants = tiling.constants();
      constants.insert(constants.end(),
                       {int_constant("BLOCK_OH", tiling.block_oh), int_constant("BLOCK_OW", tiling.block_ow),
                        int_constant("STEP_TAPS", g_.kernel[1] * g_.kernel[2])});
      return constants;
    });
  }

 private:
  i64 channels(const WgmmaTile& t) const override { return t.block_n; }
  i64 weight_rows(const WgmmaTile& t) const override { return t.block_n; }
  i64 output_panel(const WgmmaTile& t) const override { return t.panel(); }

  WgmmaMainloop mainloop_of(const WgmmaTile& t, const SlicedSource& source) const override {
    WgmmaMainloop mainloop = loads_of(t, source, staged_output_ ? t.block_m * t.block_n * 2 : 0);
    // The last of several slices makes as many products as the others.
    if (g_.in_channels > t.block_k) mainloop.product_share = 1;
    return mainloop;
  }

  i64 reach(std::size_t axis) const { return (g_.kernel[axis] - 1) * g_.dilation[axis]; }
  /// Transposed weights and staged results come in panels of 16 channels or more.
  i64 least_width() const { return g_.out_channels > 8 || filter_ == Filter::flipped ? 16 : 8; }
  static i64 slabs(const WgmmaTile& t) { return t.block_m / t.consumers / 64; }
  i64 row_registers(const WgmmaTile& t) const { return std::min(g_.kernel[1], slabs(t)) * t.block_n / 2; }
  i64 patch_rows(const WgmmaTile& t) const { return slabs(t) + reach(1); }

  PatchTiling tiling_of(const WgmmaTile& t) const {
    const i64 height = 8 * slabs(t) + reach(1);
    const i64 width = 8 * t.consumers + reach(2);
    return {8 * slabs(t), 8 * t.consumers, height, width, height * width};
  }

  SlicedSource source_of(const WgmmaTile& t) const {
    const PatchTiling tiling = tiling_of(t);
    const i64 taps = g_.kernel[1] * g_.kernel[2];
    SlicedSource source{.tiles = g_.batch * g_.out[0] * ceil_div(g_.out[1], tiling.block_oh) *
                                 ceil_div(g_.out[2], tiling.block_ow),
                        .pixels = t.block_m,
                        .slices = g_.kernel[0],
                        .step_taps = taps,
                        .taps = taps,
                        .loaded_rows = tiling.room,
                        .room_rows = tiling.room,
                        .keeps_filter = can_keep_filter(t)};
    if (source.keeps_filter)
      source.keeps_filter = wgmma_shared_bytes(t, mainloop_of(t, source), 2) <= wgmma_room(target_, t);
    return source;
  }
};

}  // namespace

void add_stacked_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target,
                       Filter filter) {
  strategies.push_back(std::make_unique<StackedWgmma>(geometry, target, filter));
}

}  // namespace kstamp::detail::conv
