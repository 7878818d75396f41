// The host side of templates/conv/sliced_mainloop.cuh: what the strategies that load through it share.
#pragma once

#include "ops/conv/strategies.hpp"
#include "ops/conv/tma.hpp"
#include "ops/conv/wgmma_pipeline.hpp"

namespace kstamp::detail::conv {

/// What a kernel's `Source` makes of a tile.
struct SlicedSource {
  i64 tiles = 0;   ///< Tiles of pixels in the largest call.
  i64 pixels = 0;  ///< Output pixels of one tile.
  i64 slices = 0;  ///< Slices for each BLOCK_K channels.
  i64 step_taps = 1;
  TileCluster cluster{};  ///< Along BLOCK_N lie the tiles of pixels.
  // Of one slice.
  i64 taps = 1;
  i64 loaded_rows = 0;
  i64 room_rows = 0;
  bool is_im2col = false;
  bool keeps_filter = false;
  bool reads_planes = false;  ///< Whether it reads a channels-first input with no copy.
  /// Where the columns do not simply count pixels: this many, from a multiple of it, are neighbours in a row.
  std::optional<i64> row_run{};
};

/// WEIGHT_ROWS under the PARTIAL_TILES of templates/conv/tile_channels.cuh; 0 for any other problem.
i64 partial_tile(const Geometry& geometry);

class SlicedStrategy : public Strategy {
 public:
  std::string_view cost_model() const final { return wgmma_cost_model; }
  using Constants = std::function<std::vector<jit::Constant>(const Geometry&)>;

  /// One call's maps of the input and of the output or its staged operand, and its tiles of pixels.
  struct Maps {
    std::function<jit::TensorMapSpec(const Geometry&, const ConvParams&, const Box&)> input;
    std::function<jit::TensorMapSpec(const Geometry&, const Operand&, const ConvParams&, const Box&)> output;
    std::function<i64(const ConvParams&)> tiles;
  };

 protected:
  SlicedStrategy(Geometry geometry, const Target& target, Filter filter, bool staged_output)
      : g_(std::move(geometry)),
        target_(target),
        filter_(filter),
        staged_output_(staged_output),
        partial_(partial_tile(g_)),
        repack_microseconds_(repack_microseconds(g_, tma_repack(g_))) {}

  /// A tile's output channels, and those of them that are loaded.
  virtual i64 channels(const WgmmaTile& tile) const = 0;
  virtual i64 weight_rows(const WgmmaTile& tile) const = 0;
  /// The channels that one TMA store takes.
  virtual i64 output_panel(const WgmmaTile& tile) const = 0;
  /// `loads_of`, and what the kernel makes of them.
  virtual WgmmaMainloop mainloop_of(const WgmmaTile& tile, const SlicedSource& source) const = 0;

  /// wgmma cannot transpose TF32, so a flipped filter of that type passes through registers.
  bool gathers_filter() const { return filter_ == Filter::flipped && g_.dtype == DType::f32; }
  /// `wgmma_refusal`, and what a flipped filter rules out.
  std::string sliced_refusal() const;
  i64 filter_bytes(const WgmmaTile& tile) const;
  /// Whether every block can keep to one tile of channels, with few SMs left idle.
  bool can_keep_filter(const WgmmaTile& tile) const;
  /// `buffer_bytes` is one team's room for results.
  WgmmaMainloop loads_of(const WgmmaTile& tile, const SlicedSource& source, i64 buffer_bytes) const;
  /// `constants` gives the kernel's own, for the geometry after layout correction.
  Recipe sliced_recipe(const TileValues& values, const SlicedSource& source, Maps maps,
                       const Constants& constants) const;

  Geometry g_;
  const Target& target_;
  Filter filter_;
  bool staged_output_;
  i64 partial_;

 private:
  i64 channel_tiles(const WgmmaTile& tile) const {
    return ceil_div(g_.out_channels, partial_ > 0 ? partial_ : channels(tile));
  }

  double repack_microseconds_;
};

}  // namespace kstamp::detail::conv
