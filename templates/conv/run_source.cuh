// A `Source` of conv/swapped_mainloop.cuh. A tile's columns are BLOCK_N neighbouring output pixels, running
// on over rows and images, and a slice is their inputs at one tap.
//
// Constants: CLUSTER_M and CLUSTER_N, the tiles of a cluster along each side; those of conv/tma_loads.cuh and
// conv/swapped_mainloop.cuh.
#pragma once

#include "conv/swapped_mainloop.cuh"
#include "conv/tma_loads.cuh"

struct RunSource : PixelLoads {
  using Layout = KMajor<BLOCK_N>;
  using Cluster = TileCluster<CLUSTER_N, CLUSTER_M>;
  static_assert(CLUSTER_M == 1 || (POINTWISE && GROUPS == 1));
  static constexpr int TAPS = 1;
  static constexpr int SLICES = ::TAPS;
  static constexpr int LOADED_BYTES = BLOCK_N * LOADED_ROW_BYTES;
  static constexpr int BYTES = Layout::BYTES;

  static __device__ u32 tiles(const Conv& conv) { return ceil_div(static_cast<u32>(conv.pixels()), BLOCK_N); }
  static __device__ constexpr u32 tap_rows(u32) { return 0; }

  __device__ RunSource(const Conv& conv, u32 tile) : PixelLoads(conv, tile * BLOCK_N) {}

  __device__ __forceinline__ void load(void* to, const TensorMap& map, Mbarrier* done, u32 slice,
                                       int channel) const {
    if constexpr (POINTWISE) {
      Cluster::load_for_row(channel / BLOCK_K, to, map, done, channel, first_pixel);
    } else {
      issue(to, map, done, tap_at(slice), channel);
    }
  }

  struct Columns : PixelRun {
    static constexpr int PIXELS = BLOCK_N;
    static constexpr u32 IMAGE_COLUMNS = OUT_D * OUT_H * OUT_W;
    static __device__ u32 place(u32 column) { return column; }

    __device__ Columns(const Conv& conv, u32 tile) : PixelRun{conv, tile * BLOCK_N} {}

    __device__ u32 first_column() const { return first_pixel; }
  };
};
