// A cluster of ROWS x COLUMNS blocks of gemm/wgmma_pipeline.cuh, which take as many neighbouring tiles. The
// blocks that need the same box take turns to load it, into the same stage of each. So a stage is free only
// once every block's consumers have released it.
#pragma once

#include "ptx/tma.cuh"

template <u32 ROW_TILES, u32 COLUMN_TILES>
struct TileCluster {
  static constexpr u32 ROWS = ROW_TILES;
  static constexpr u32 COLUMNS = COLUMN_TILES;
  static constexpr u32 BLOCKS = ROWS * COLUMNS;
  static_assert(ROWS <= 2 && COLUMNS <= 2);

  static __device__ u32 row() { return blockIdx.x % BLOCKS / COLUMNS; }
  static __device__ u32 column() { return blockIdx.x % COLUMNS; }

  // A whole warp calls this, and arrives once.
  static __device__ __forceinline__ void arrive_in_all(Mbarrier* barrier) {
    if (threadIdx.x % 32 >= BLOCKS) return;
    if constexpr (BLOCKS == 1) {
      mbarrier_arrive(barrier);
    } else {
      mbarrier_arrive_in_block(barrier, threadIdx.x % 32);
    }
  }

  // `tma_load` of a box that depends on the tile's row alone. `turn` is the same in every block.
  template <class... Coordinates>
  static __device__ __forceinline__ void load_for_row(u32 turn, void* to, const TensorMap& map,
                                                      Mbarrier* done, Coordinates... at) {
    if constexpr (COLUMNS == 1) {
      tma_load(to, map, done, at...);
    } else if (turn % 2 == column()) {
      tma_multicast(3 << 2 * row(), to, map, done, at...);
    }
  }

  template <class... Coordinates>
  static __device__ __forceinline__ void load_for_column(u32 turn, void* to, const TensorMap& map,
                                                         Mbarrier* done, Coordinates... at) {
    if constexpr (ROWS == 1) {
      tma_load(to, map, done, at...);
    } else if (turn % 2 == row()) {
      tma_multicast((1 + (1 << COLUMNS)) << column(), to, map, done, at...);
    }
  }
};
