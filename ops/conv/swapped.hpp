// The host side of templates/conv/swapped_mainloop.cuh: what the strategies whose tiles are channels by
// pixels share.
#pragma once

#include "ops/conv/sliced.hpp"

namespace kstamp::detail::conv {

class SwappedStrategy : public SlicedStrategy {
 protected:
  using SlicedStrategy::SlicedStrategy;

  i64 channels(const WgmmaTile& tile) const final { return tile.block_m; }
  i64 weight_rows(const WgmmaTile& tile) const final;
  i64 output_panel(const WgmmaTile& tile) const final;
  WgmmaMainloop mainloop_of(const WgmmaTile& tile, const SlicedSource& source) const final;

  /// The pipeline's axes, with these values of BLOCK_N.
  std::vector<TileAxis> axes_with(std::vector<int> widths) const;
  /// Whether the consumers, teams, split and blocks suit each other and the tile.
  bool is_sound(const WgmmaTile& tile) const;
  /// What those that read channels-last refuse.
  std::string shared_refusal() const;
  /// For a source of one tap a slice.
  SlicedSource keeping_filter_if_room(const WgmmaTile& tile, SlicedSource source) const;
  double fit(TileValues& values, const SlicedSource& source, Objection object) const;
  Recipe recipe_of(const TileValues& values, const SlicedSource& source, Maps maps,
                   const Constants& constants) const;
};

}  // namespace kstamp::detail::conv
