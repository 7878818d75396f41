// The host side of templates/conv/swapped_feed.cuh: what the strategies whose tiles are channels by pixels
// share.
#pragma once

#include "api/conv/strategies.hpp"
#include "api/conv/tma.hpp"
#include "api/conv/wgmma_pipeline.hpp"

namespace kstamp::detail::conv {

/// What a kernel's `Source` makes of a tile.
struct SwappedSource {
  i64 tiles = 0;   ///< Of pixels, in the largest call.
  i64 pixels = 0;  ///< Of one tile.
  i64 slices = 0;  ///< For each BLOCK_K channels.
  i64 step_taps = 1;
  // Of one slice.
  i64 taps = 1;
  i64 loaded_rows = 0;
  i64 room_rows = 0;
  bool is_im2col = false;
  bool keeps_filter = false;
  bool reads_planes = false;  ///< Of a channels-first input, which then needs no copy.
  /// Where the columns do not simply count pixels: this many, from a multiple of it, are neighbours in a row.
  std::optional<i64> row_run{};
};

class SwappedStrategy : public Strategy {
 public:
  std::string_view cost_model() const final { return wgmma_cost_model; }

 protected:
  /// One call's maps of the input and of the output or residual, and its tiles of pixels.
  struct Maps {
    std::function<jit::TensorMapSpec(const Geometry&, const ConvParams&, const Box&)> input;
    std::function<jit::TensorMapSpec(const Geometry&, const Operand&, const ConvParams&, const Box&)> output;
    std::function<i64(const ConvParams&)> tiles;
  };

  SwappedStrategy(Geometry geometry, const Target& target, Filter filter, bool staged_output)
      : g_(std::move(geometry)),
        target_(target),
        filter_(filter),
        staged_output_(staged_output),
        repack_microseconds_(repack_microseconds(g_, tma_repack(g_))) {}

  /// The pipeline's axes, with these values of BLOCK_N.
  std::vector<TileAxis> axes_with(std::vector<int> widths) const;
  /// Whether the consumers, teams, split and blocks suit each other and the tile.
  bool is_sound(const WgmmaTile& tile) const;
  /// What both strategies refuse.
  std::string shared_refusal() const;
  i64 weight_rows(const WgmmaTile& tile) const;
  i64 filter_bytes(const WgmmaTile& tile) const;
  /// Whether every block can keep to one tile of channels, with few SMs left idle.
  bool can_keep_filter(const WgmmaTile& tile) const;
  /// For a source of one tap a slice.
  SwappedSource keeping_filter_if_room(const WgmmaTile& tile, SwappedSource source) const;
  WgmmaFeed feed_of(const WgmmaTile& tile, const SwappedSource& source) const;
  double fit(TileValues& values, const SwappedSource& source, Objection object) const;
  /// `constants` gives the kernel's own, for the geometry after layout correction.
  Recipe recipe_of(const TileValues& values, const SwappedSource& source, Maps maps,
                   const std::function<std::vector<jit::Constant>(const Geometry&)>& constants) const;

  Geometry g_;
  const Target& target_;
  Filter filter_;
  bool staged_output_;
  double repack_microseconds_;
};

}  // namespace kstamp::detail::conv
