// The host side of templates/conv/halo_wgmma.cu.
#include <algorithm>
#include <optional>

#include "ops/conv/patches.hpp"
#include "ops/conv/pixel_runs.hpp"
#include "ops/conv/swapped.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr std::size_t step_taps_axis = 8;
constexpr std::size_t halo_ow_axis = 9;
constexpr std::size_t halo_oh_axis = 10;
constexpr i64 max_patch_bytes = 80 << 10;  // A block holds at least two.
constexpr i64 max_step_taps = 9;           // A step's loads are unrolled.

/// The output pixels of a tile, and the input under them: `phases` of `height` by `width` pixels.
struct HaloPatch {
  HaloPatch(const Geometry& g, i64 tile_height, i64 tile_width)
      : block_oh(tile_height), block_ow(tile_width) {
    const i64 reach_h = (g.kernel[1] - 1) * g.dilation[1] / g.stride[1];
    const i64 reach_w = (g.kernel[2] - 1) * g.dilation[2] / g.stride[2];
    phases = g.stride[1] * g.stride[2];
    // Across a whole row, the padding before the next one also ends this one.
    const bool is_whole_row = block_ow == g.out[2] && block_ow != 8 && block_oh > 2 && phases == 1;
    const i64 shared =
        is_whole_row ? std::max<i64>(0, std::min({g.padding[2], g.padding_end[2], reach_w})) : 0;
    width = block_ow + reach_w - shared;
    height = block_oh + reach_h + (shared > 0 ? 1 : 0);
    columns = round_up(block_ow == 8 ? 8 * block_oh : (block_oh - 1) * width + block_ow, 8);
    last_tap = reach_h * width + reach_w;
    box = std::max(height * g.stride[1], width * g.stride[2]);
    per_plane = ceil_div(g.out[1], block_oh) * ceil_div(g.out[2], block_ow);
  }

  bool is_possible() const { return box <= max_box && columns <= max_columns; }
  /// The pixels that `block_n` columns reach.
  i64 room(i64 block_n) const {
    return (phases - 1) * round_up(height * width, 8) +
           std::max(height * width, last_tap + (block_ow == 8 ? (block_n / 8 - 1) * width + 8 : block_n));
  }
  /// For a plane, in products' columns. Each tile also costs its weights' way to the tensor cores.
  i64 effort(i64 block_n) const { return per_plane * (block_n + 16 + phases * height * width / 16); }

  i64 block_oh, block_ow, phases, height, width, box, columns, last_tap, per_plane;
};

/// The best shape for each count of columns, narrowest first.
std::vector<HaloPatch> best_patches(const Geometry& g, i64 pixel_bytes) {
  std::array<std::optional<HaloPatch>, max_columns / 8 + 1> best;
  // Only the least extent that makes so many tiles is worth it.
  const auto is_tight = [](i64 whole, i64 part) { return ceil_div(whole, ceil_div(whole, part)) == part; };
  // A channels-first tile writes each of its rows on its own, and short ones fill their sectors badly.
  const i64 narrowest = has_pixels_innermost(g.output) ? 48 / g.element_bytes() : 8;
  for (i64 width = std::min(g.out[2], narrowest); width <= std::clamp<i64>(g.out[2], 8, max_columns);
       ++width) {
    if (width != 8 && !is_tight(g.out[2], width)) continue;
    for (i64 height = 1; height <= std::min(g.out[1], max_columns / width); ++height) {
      const HaloPatch patch(g, height, width);
      if (!is_tight(g.out[1], height) || !patch.is_possible() ||
          patch.room(patch.columns) * pixel_bytes > max_patch_bytes)
        continue;
      std::optional<HaloPatch>& place = best[static_cast<std::size_t>(patch.columns / 8)];
      if (!place || patch.effort(patch.columns) < place->effort(patch.columns)) place = patch;
    }
  }
  std::vector<HaloPatch> patches;
  for (const std::optional<HaloPatch>& patch : best) {
    if (patch) patches.push_back(*patch);
  }
  return patches;
}

class HaloWgmma final : public SwappedStrategy {
 public:
  HaloWgmma(const Geometry& geometry, const Target& target, Filter filter)
      : SwappedStrategy(geometry, target, filter, tma_can_store_patches(geometry)) {
    if (shape_refusal().empty()) patches_ = best_patches(g_, depths().back() * g_.element_bytes());
  }

  std::string_view name() const override { return "halo_wgmma"; }

  std::string refusal() const override {
    if (std::string reason = shape_refusal(); !reason.empty() || !patches_.empty()) return reason;
    return text("needs a patch of at most {0} x {0} pixels and {1} KiB, but the filter reaches too far",
                max_box, max_patch_bytes >> 10);
  }

  bool recommended() const override {
    return plane_taps() > g_.stride[1] * g_.stride[2] && fills_tma_rows(g_);
  }

  std::vector<TileAxis> axes() const override {
    // Those that waste little, beside both the narrower and the wider ones.
    std::vector<int> widths;
    const auto columns_of = [](const HaloPatch& patch) { return patch.per_plane * patch.columns; };
    for (const HaloPatch& patch : patches_) {
      const bool is_beaten = std::any_of(patches_.begin(), patches_.end(), [&](const HaloPatch& other) {
        const bool is_near = other.columns * 4 >= patch.columns * 3 && other.columns * 3 <= patch.columns * 4;
        return columns_of(other) * (is_near ? 107 : 130) < columns_of(patch) * 100;
      });
      if (!is_beaten && (patch.columns >= 48 || patch.per_plane == 1 || &patch == &patches_.back()))
        widths.push_back(static_cast<int>(patch.columns));
    }
    if (widths.empty() && !patches_.empty()) widths = {static_cast<int>(patches_.back().columns)};
    std::vector<int> step_taps;
    for (const i64 taps : {i64{1}, g_.kernel[2], plane_taps()}) {
      if (taps <= max_step_taps && (step_taps.empty() || taps > step_taps.back()))
        step_taps.push_back(static_cast<int>(taps));
    }
    std::vector<TileAxis> axes = axes_with(std::move(widths));
    axes[2].values = depths();
    axes.insert(axes.end(), {{"STEP_TAPS", step_taps}, {"BLOCK_OW", {0}}, {"BLOCK_OH", {0}}});
    return axes;
  }

  bool worth_trying(const TileValues& values) const override {
    const WgmmaTile t(values);
    if (!is_sound(t) || (t.blocks_per_sm > 1 && t.warpgroups() > 1)) return false;
    const i64 step_taps = values[step_taps_axis];
    if (keeps_filter(t, step_taps)) return true;
    // A step should outlast its barriers, and leave room for several stages.
    const i64 tap_bytes = t.block_m * t.block_k * g_.element_bytes();
    const bool likes_rows = g_.kernel[2] <= max_step_taps && tap_bytes * g_.kernel[2] <= 24 << 10 &&
                            t.block_n * tap_bytes <= 128 * (8 << 10);
    return step_taps == (likes_rows ? g_.kernel[2] : 1);
  }

  double cost(TileValues& values, Rejection reject) const override {
    const WgmmaTile t(values);
    const i64 step_taps = values[step_taps_axis];
    if ((step_taps != 1 && step_taps != g_.kernel[2] && step_taps != plane_taps()) ||
        step_taps > max_step_taps)
      return reject("STEP_TAPS must be one tap, a row or a plane of the filter, up to {}", max_step_taps);
    const std::optional<HaloPatch> patch = patch_for(t.block_n, values[halo_oh_axis], values[halo_ow_axis]);
    if (!patch) {
      return reject("no BLOCK_OH x BLOCK_OW within BLOCK_N has a patch of at most {0} x {0}", max_box);
    }
    values[halo_oh_axis] = static_cast<int>(patch->block_oh);
    values[halo_ow_axis] = static_cast<int>(patch->block_ow);
    return fit(values, source_of(t, step_taps, *patch), reject);
  }

  Recipe recipe(const TileValues& values) const override {
    const WgmmaTile t(values);
    const HaloPatch patch(g_, values[halo_oh_axis], values[halo_ow_axis]);
    const PatchTiling tiling{patch.block_oh, patch.block_ow, patch.height, patch.width,
                             patch.room(t.block_n)};
    return recipe_of(values, source_of(t, values[step_taps_axis], patch), tiling.maps(patch.block_ow),
                     [&](const Geometry&) { return tiling.constants(); });
  }

 private:
  std::string shape_refusal() const {
    const std::string reason = shared_refusal();
    return reason.empty() ? patches_refusal(g_, 2) : reason;
  }

  /// BLOCK_K, largest first. The phases of a stride leave room for few channels.
  std::vector<int> depths() const {
    std::vector<int> values = wgmma_axes(g_)[2].values;
    const int half_line = 64 / static_cast<int>(g_.element_bytes());
    if (g_.stride[1] * g_.stride[2] > 1 && values.front() > half_line &&
        std::find(values.begin(), values.end(), half_line) == values.end())
      values.insert(values.begin() + 1, half_line);
    return values;
  }

  i64 plane_taps() const { return g_.kernel[1] * g_.kernel[2]; }

  bool keeps_filter(const WgmmaTile& t, i64 step_taps) const {
    return step_taps == plane_taps() && can_keep_filter(t) &&
           3 * filter_bytes(t) <= 2 * wgmma_room(target_, t);
  }

  /// A pin of 0 leaves that side free.
  std::optional<HaloPatch> patch_for(i64 block_n, i64 pinned_height, i64 pinned_width) const {
    std::optional<HaloPatch> best;
    for (const HaloPatch& shape : patches_) {
      const HaloPatch patch = pinned_height + pinned_width == 0
                                  ? shape
                                  : HaloPatch(g_, pinned_height > 0 ? pinned_height : shape.block_oh,
                                              pinned_width > 0 ? pinned_width : shape.block_ow);
      if (patch.is_possible() && patch.columns <= block_n &&
          (!best || patch.effort(block_n) < best->effort(block_n)))
        best = patch;
    }
    return best;
  }

  SlicedSource source_of(const WgmmaTile& t, i64 step_taps, const HaloPatch& patch) const {
    return {.tiles = g_.batch * g_.out[0] * patch.per_plane,
            .pixels = patch.block_oh * patch.block_ow,
            .slices = g_.kernel[0],
            .step_taps = step_taps,
            .taps = plane_taps(),
            .loaded_rows = patch.phases * patch.height * patch.width,
            .room_rows = patch.room(t.block_n),
            .keeps_filter = keeps_filter(t, step_taps),
            .row_run = patch.block_ow == 8 ? 8 : lowest_bit(patch.block_ow | patch.width)};
  }

  std::vector<HaloPatch> patches_;
};

}  // namespace

void add_halo_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target, Filter filter) {
  strategies.push_back(std::make_unique<HaloWgmma>(geometry, target, filter));
}

}  // namespace kstamp::detail::conv
