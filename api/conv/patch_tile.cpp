#include "api/conv/patch_tile.hpp"

#include <algorithm>

#include "api/conv/pixel_runs.hpp"
#include "base/integer.hpp"

namespace kstamp::detail::conv {

PatchTile::PatchTile(const Geometry& g, i64 tile_height, i64 tile_width)
    : block_oh(tile_height), block_ow(tile_width) {
  const i64 reach_h = (g.kernel[1] - 1) * g.dilation[1] / g.stride[1];
  const i64 reach_w = (g.kernel[2] - 1) * g.dilation[2] / g.stride[2];
  // Across a whole row, the padding before the next one also ends this one.
  const bool is_whole_row =
      block_ow == g.out[2] && block_ow != 8 && block_oh > 2 && g.stride[1] * g.stride[2] == 1;
  const i64 shared = is_whole_row ? std::max<i64>(0, std::min({g.padding[2], g.padding_end[2], reach_w})) : 0;
  width = block_ow + reach_w - shared;
  height = block_oh + reach_h + (shared > 0 ? 1 : 0);
  columns = round_up(block_ow == 8 ? 8 * block_oh : (block_oh - 1) * width + block_ow, 8);
  last_tap = reach_h * width + reach_w;
  per_plane = ceil_div(g.out[1], block_oh) * ceil_div(g.out[2], block_ow);
}

bool PatchTile::is_possible() const { return std::max(height, width) <= max_side && columns <= max_columns; }

i64 PatchTile::room(i64 block_n) const {
  return std::max(height * width, last_tap + (block_ow == 8 ? (block_n / 8 - 1) * width + 8 : block_n));
}

i64 PatchTile::row_run() const { return block_ow == 8 ? 8 : lowest_bit(block_ow | width); }

PatchTiles::PatchTiles(const Geometry& g, i64 pixels_per_column) : pixels_per_column_(pixels_per_column) {
  std::array<std::optional<PatchTile>, PatchTile::max_columns / 8 + 1> best;
  // Only the least extent that makes so many tiles is worth it.
  const auto is_tight = [](i64 whole, i64 part) { return ceil_div(whole, ceil_div(whole, part)) == part; };
  // A channels-first tile writes each of its rows on its own, and short ones fill their sectors badly.
  const i64 narrowest = has_pixels_innermost(g.output) ? 48 / g.element_bytes() : 8;
  for (i64 width = std::min(g.out[2], narrowest);
       width <= std::clamp<i64>(g.out[2], 8, PatchTile::max_columns); ++width) {
    if (width != 8 && !is_tight(g.out[2], width)) continue;
    for (i64 height = 1; height <= std::min(g.out[1], PatchTile::max_columns / width); ++height) {
      const PatchTile patch(g, height, width);
      if (!is_tight(g.out[1], height) || !patch.is_possible()) continue;
      std::optional<PatchTile>& place = best[static_cast<std::size_t>(patch.columns / 8)];
      if (!place || effort(patch, patch.columns) < effort(*place, patch.columns)) place = patch;
    }
  }
  for (const std::optional<PatchTile>& patch : best) {
    if (patch) shapes_.push_back(*patch);
  }
}

/// For a plane, in products' columns. Each tile also costs its weights' way to the tensor cores.
i64 PatchTiles::effort(const PatchTile& patch, i64 block_n) const {
  return patch.per_plane * (block_n + 16 + patch.height * patch.width / pixels_per_column_);
}

std::vector<int> PatchTiles::widths() const {
  std::vector<int> widths;
  const auto columns_of = [](const PatchTile& patch) { return patch.per_plane * patch.columns; };
  for (const PatchTile& patch : shapes_) {
    const bool is_beaten = std::any_of(shapes_.begin(), shapes_.end(), [&](const PatchTile& other) {
      const bool is_near = other.columns * 4 >= patch.columns * 3 && other.columns * 3 <= patch.columns * 4;
      return columns_of(other) * (is_near ? 107 : 130) < columns_of(patch) * 100;
    });
    if (!is_beaten && (patch.columns >= 48 || patch.per_plane == 1 || &patch == &shapes_.back()))
      widths.push_back(static_cast<int>(patch.columns));
  }
  if (widths.empty()) widths = {PatchTile::max_columns};
  return widths;
}

std::optional<PatchTile> PatchTiles::best(const Geometry& g, i64 block_n, i64 pinned_height,
                                          i64 pinned_width) const {
  std::optional<PatchTile> best;
  for (const PatchTile& shape : shapes_) {
    const PatchTile patch = pinned_height + pinned_width == 0
                                ? shape
                                : PatchTile(g, pinned_height > 0 ? pinned_height : shape.block_oh,
                                            pinned_width > 0 ? pinned_width : shape.block_ow);
    if (patch.is_possible() && patch.columns <= block_n &&
        (!best || effort(patch, block_n) < effort(*best, block_n)))
      best = patch;
  }
  return best;
}

}  // namespace kstamp::detail::conv
