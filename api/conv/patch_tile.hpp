// The host side of templates/conv/patch_tile.cuh: the shapes that a tile of pixels may take.
#pragma once

#include <optional>
#include <vector>

#include "api/conv/geometry.hpp"

namespace kstamp::detail::conv {

/// The output pixels of a tile, and the input under them. With a stride, `height` and `width` are those of
/// each of its phases.
struct PatchTile {
  static constexpr i64 max_side = 256;
  static constexpr i64 max_columns = 256;

  PatchTile(const Geometry& geometry, i64 tile_height, i64 tile_width);

  bool is_possible() const;
  /// The pixels that `block_n` columns reach.
  i64 room(i64 block_n) const;
  /// So many columns, from a multiple of that, are neighbours in a row.
  i64 row_run() const;

  i64 block_oh, block_ow, height, width, columns, last_tap, per_plane;
};

/// The best shape for each count of columns.
class PatchTiles {
 public:
  PatchTiles() = default;
  /// Loading `pixels_per_column` pixels of a patch costs as much as one more column.
  explicit PatchTiles(const Geometry& geometry, i64 pixels_per_column = 16);

  /// The values of BLOCK_N that waste little, beside both the narrower and the wider ones.
  std::vector<int> widths() const;
  /// A pin of 0 leaves that side free.
  std::optional<PatchTile> best(const Geometry& geometry, i64 block_n, i64 pinned_height,
                                i64 pinned_width) const;

 private:
  i64 effort(const PatchTile& patch, i64 block_n) const;

  i64 pixels_per_column_ = 1;
  std::vector<PatchTile> shapes_;  ///< Narrowest first.
};

}  // namespace kstamp::detail::conv
