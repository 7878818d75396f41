// The host side of templates/conv/wgmma_pipeline.cuh: what a tile takes of an SM, and how long it runs.
#pragma once

#include <algorithm>

#include "ops/conv/geometry.hpp"
#include "plan/strategy.hpp"

namespace kstamp::detail::conv {

/// Of one product.
inline constexpr i64 max_columns = 256;

/// The pipeline's constants, which are the first axes of each strategy that is built on it.
struct WgmmaTile {
  explicit WgmmaTile(const TileValues& v)
      : block_m(v[0]),
        block_n(v[1]),
        block_k(v[2]),
        consumers(v[3]),
        teams(v[4]),
        split_k(v[5]),
        blocks_per_sm(v[blocks_per_sm_axis]),
        stages(v[stages_axis]) {}

  static constexpr std::size_t blocks_per_sm_axis = 6;
  static constexpr std::size_t stages_axis = 7;
  i64 block_m, block_n, block_k, consumers, teams, split_k, blocks_per_sm, stages;

  i64 warpgroups() const { return consumers * teams; }
  i64 threads() const { return 128 * warpgroups() + 32; }
  /// What is left of a consumer thread's registers beside its sums.
  i64 spare_registers() const;
  /// What the busiest block of a split reduction gets from the others.
  i64 gathered_results() const {
    return ceil_div(consumers, split_k) * (split_k - 1) * block_m / consumers * block_n;
  }
  /// The columns that one swizzle holds of a 16-bit tile.
  i64 panel() const { return std::min<i64>(lowest_bit(block_n), 64); }
  i64 channel_tiles(const Geometry& g) const { return ceil_div(g.out_channels, block_n); }
  i64 blocks(i64 tiles, i64 sm_count) const {
    return split_k > 1 ? tiles * split_k : std::min(tiles, sm_count * blocks_per_sm);
  }
};

/// What a kernel's `Feed` makes of a tile.
struct WgmmaFeed {
  // Of the largest call.
  i64 tiles = 0;
  double memory_bytes = 0;
  double other_microseconds = 0;  ///< Of the layout correction.
  // Of one tile.
  i64 steps = 0;
  i64 passes = 1;
  bool is_weight_gradient = false;  ///< Its steps follow the batch.
  // Of one step.
  i64 reduction_bytes = 0;
  i64 loaded_bytes = 0;
  i64 tma_rows = 0;
  i64 im2col_pixels = 0;
  double empty_rows = 0;  ///< Of the weights, on average: those past the last channel.
  i64 common_bytes = 0;   ///< That the next block loads too.
  bool operand_in_registers = false;
  bool staged_output = false;
  i64 channel_lanes = 3;  ///< `Expression::channel_lanes` of the epilogue.

  bool is_swapped = false;   ///< Its rows are channels.
  double product_share = 1;  ///< Of the products that a step has room for, those that are made.

  /// The shared memory of templates/conv/sliced_feed.cuh. Any other feed's stage is what a step loads.
  struct Sliced {
    i64 stage_bytes = 0;
    i64 filter_bytes = 0;
    bool keeps_filter = false;
    double empty_filter_share = 0;  ///< Of a kept filter's rows, in the last tile of channels.
    i64 slot_bytes = 0;
    i64 slot_steps = 1;
    i64 buffer_bytes = 0;  ///< Of one team.
    i64 input_row_bytes = 0;
  };
  std::optional<Sliced> sliced{};

  /// A consumer's step in templates/conv/stacked_wgmma.cu.
  struct Stacked {
    i64 taps = 0;  ///< Side by side.
    i64 patch_rows = 0;
    i64 waits = 0;
  };
  std::optional<Stacked> stacked{};

  // Of one step, on average.
  double clipped_rows = 0;     ///< That end past a tensor's last channel.
  double straddling_rows = 0;  ///< That lie in two cache lines.
  double unloaded_bytes = 0;   ///< Of `loaded_bytes`.

  /// Counts those of `rows` rows of `row_bytes`, which are cut from pixels of `pixel_bytes`.
  void count_flaws(i64 rows, i64 row_bytes, i64 pixel_bytes);
};

/// The share of whole tiles that lies past the last of `count`.
inline double empty_share(i64 count, i64 tile) { return 1 - real(count) / real(round_up(count, tile)); }

/// Large clusters leave some SMs of each group unused.
inline i64 usable_sms(const Target& target, const WgmmaTile& tile) {
  return tile.split_k > 2 ? std::max(1, target.sm_count * 10 / 11) : target.sm_count;
}

inline constexpr std::string_view wgmma_cost_model = "wgmma";

/// What a block takes with so many stages, and what it may take.
i64 wgmma_shared_bytes(const WgmmaTile& tile, const WgmmaFeed& feed, i64 stages);
i64 wgmma_room(const Target& target, const WgmmaTile& tile);

/// Empty on Hopper, for a type that tensor cores take.
std::string wgmma_refusal(const Geometry& geometry, const Target& target);

/// The values of BLOCK_N worth trying, up to `widest`.
std::vector<int> wgmma_widths(const Geometry& geometry, int widest);

/// For a tile of pixels by channels, where a step is channels of one tap.
std::vector<TileAxis> wgmma_axes(const Geometry& geometry);

/// `Strategy::worth_trying` for such a tile.
bool is_promising(const Geometry& geometry, const WgmmaTile& tile, bool staged_output);

/// Whether a row of BLOCK_K channels is as long as a swizzle. If not, it objects.
bool fits_a_swizzle(const Geometry& geometry, const WgmmaTile& tile, Objection object);

/// `Strategy::cost`: checks the pipeline's limits, and works STAGES out.
double fit_wgmma_tile(const Geometry& geometry, const Target& target, TileValues& values,
                      const WgmmaFeed& feed, Objection object);

/// Estimated microseconds of a tile that fits.
double wgmma_cost(const Geometry& geometry, const Target& target, const WgmmaTile& tile,
                  const WgmmaFeed& feed);

/// Adds the pipeline's constants beyond the tile's to the kernel, and returns the launch with no `bind` yet.
Launch wgmma_launch(jit::KernelSpec kernel, const WgmmaTile& tile, const WgmmaFeed& feed);

}  // namespace kstamp::detail::conv
