// The host side of templates/gemm/wgmma_pipeline.cuh: what a tile takes of an SM, and how long it runs.
#pragma once

#include <algorithm>

#include "ops/conv/geometry.hpp"
#include "plan/strategy.hpp"

namespace kstamp::detail::conv {

/// The most columns of one wgmma instruction.
inline constexpr i64 max_columns = 256;

/// The tiles that one cluster takes along BLOCK_M and along BLOCK_N: templates/gemm/multicast.cuh.
struct TileCluster {
  i64 m = 1, n = 1;

  i64 blocks() const { return m * n; }
};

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
  /// What is left of a consumer thread's registers beside its accumulators.
  i64 spare_registers() const;
  /// What the busiest block of a split reduction gets from the others.
  i64 gathered_results() const {
    return ceil_div(consumers, split_k) * (split_k - 1) * block_m / consumers * block_n;
  }
  /// The columns that one swizzle holds of a 16-bit tile.
  i64 panel() const { return std::min<i64>(lowest_bit(block_n), 64); }
  i64 channel_tiles(const Geometry& g) const { return ceil_div(g.out_channels, block_n); }
  /// Large clusters leave some SMs of each group unused.
  i64 usable_sms(i64 sm_count, TileCluster cluster = {}) const {
    return split_k * cluster.blocks() > 2 ? std::max<i64>(1, sm_count * 10 / 11) : sm_count;
  }
  /// `tiles` are whole clusters.
  i64 blocks(i64 tiles, i64 sm_count, TileCluster cluster = {}) const {
    const i64 clusters = std::max<i64>(usable_sms(sm_count, cluster) * blocks_per_sm / cluster.blocks(), 1);
    return split_k > 1 ? tiles * split_k : std::min(tiles, clusters * cluster.blocks());
  }
};

/// What a kernel's `Mainloop` makes of a tile.
struct WgmmaMainloop {
  // The totals of the largest call.
  i64 tiles = 0;
  TileCluster cluster{};
  double memory_bytes = 0;
  double other_microseconds = 0;  ///< The time of the layout correction.
  // The work of one tile.
  i64 steps = 0;
  i64 passes = 1;
  bool is_weight_gradient = false;  ///< A weight gradient's steps follow the batch.
  // The loads of one step.
  i64 reduction_bytes = 0;
  i64 loaded_bytes = 0;
  i64 tma_rows = 0;
  i64 im2col_pixels = 0;
  double empty_rows = 0;     ///< Rows past the last channel or pixel, on average.
  i64 common_bytes = 0;      ///< Loaded bytes that the next block loads too.
  i64 transposed_bytes = 0;  ///< Loaded bytes that the consumers transpose into one of two buffers.
  bool operand_in_registers = false;
  bool staged_output = false;
  i64 channel_lanes = 3;  ///< `Expression::channel_lanes` of the epilogue.

  bool columns_are_phases = false;  ///< Whether a tile writes pixels that lie a stride apart.
  bool is_swapped = false;          ///< Whether a tile's rows are channels.
  double product_share = 1;         ///< The share of its wgmma that a step really issues.

  /// The shared memory of templates/conv/sliced_mainloop.cuh. Any other mainloop's stage is what a step
  /// loads.
  struct Sliced {
    i64 stage_bytes = 0;
    i64 filter_bytes = 0;
    bool keeps_filter = false;
    double empty_filter_share = 0;  ///< A kept filter's unused rows in the last tile, as a share.
    i64 slot_bytes = 0;
    i64 slot_steps = 1;
    i64 buffer_bytes = 0;  ///< The output buffers of one team.
    i64 input_row_bytes = 0;
  };
  std::optional<Sliced> sliced{};

  /// A consumer's step in templates/conv/stacked_wgmma.cu.
  struct Stacked {
    i64 taps = 0;  ///< Taps that lie side by side as columns.
    i64 patch_rows = 0;
    i64 waits = 0;
  };
  std::optional<Stacked> stacked{};

  // The slow loads of one step, on average.
  double clipped_rows = 0;     ///< Rows that end past a tensor's last channel.
  double straddling_rows = 0;  ///< Rows that lie in two cache lines.
  double unloaded_bytes = 0;   ///< The part of `loaded_bytes` that TMA skips.

  i64 extra_bytes = 0;  ///< EXTRA_BYTES of a mainloop that is not `sliced`.

  // The results of a weight gradient.
  bool stores_parts = false;
  double stored_share = 1;  ///< Of a tile's results, those that are no padding.

  /// Adds the slow loads among `rows` rows of `row_bytes`, which are cut from pixels of `pixel_bytes`. With
  /// `last_is_whole`, a pixel's last row overlaps the one before.
  void count_slow_rows(i64 rows, i64 row_bytes, i64 pixel_bytes, bool last_is_whole = false);
};

/// The share of whole tiles that lies past the last of `count`.
inline double empty_share(i64 count, i64 tile) {
  return count == 0 ? 0 : 1 - real(count) / real(round_up(count, tile));
}

inline constexpr std::string_view wgmma_cost_model = "wgmma";

/// What a block takes with so many stages, and what it may take.
i64 wgmma_shared_bytes(const WgmmaTile& tile, const WgmmaMainloop& mainloop, i64 stages);
i64 wgmma_room(const Target& target, const WgmmaTile& tile);

/// Empty on Hopper, for a type that tensor cores take.
std::string wgmma_refusal(const Geometry& geometry, const Target& target);

/// The values of BLOCK_N worth trying, up to `widest`.
std::vector<int> wgmma_widths(const Geometry& geometry, int widest);

/// The tile axes of a kernel whose rows are pixels, and where a step is channels of one tap.
std::vector<TileAxis> wgmma_axes(const Geometry& geometry);

/// `Strategy::worth_trying` for a tile of `wgmma_axes`.
bool is_promising(const Geometry& geometry, const WgmmaTile& tile, bool staged_output);

/// Whether a row of BLOCK_K channels is as long as a swizzle. If not, it rejects the tile.
bool fits_a_swizzle(const Geometry& geometry, const WgmmaTile& tile, Rejection reject);

/// `Strategy::cost`: checks the pipeline's limits, and works STAGES out.
double fit_wgmma_tile(const Geometry& geometry, const Target& target, TileValues& values,
                      const WgmmaMainloop& mainloop, Rejection reject);

/// Estimated microseconds of a tile that fits.
double wgmma_cost(const Geometry& geometry, const Target& target, const WgmmaTile& tile,
                  const WgmmaMainloop& mainloop);

/// What it adds to a weight gradient's time to go through the workspace in parts of so many bytes in all.
double adding_microseconds(const WgmmaTile& tile, double part_bytes, bool starts_early);

/// Adds the pipeline's constants beyond the tile's to the kernel, and returns the launch with no `bind` yet.
Launch wgmma_launch(jit::KernelSpec kernel, const WgmmaTile& tile, const WgmmaMainloop& mainloop);

}  // namespace kstamp::detail::conv
