// How a step's two operands lie in a stage, and their product where wgmma reads both from there. A step is
// BLOCK_K terms of the reduction. An operand's lines are a tile's rows or its columns.
//
// Constants: T, BLOCK_K, and those of gemm/wgmma_pipeline.cuh.
#pragma once

#include "common/swizzle.cuh"
#include "gemm/wgmma_pipeline.cuh"

// A K-major operand: each line's terms are neighbours. A wgmma takes 8 lines of every GROUP_LINES.
template <int LINES, int LINE_BYTES = BLOCK_K * sizeof(T), int GROUP_LINES = 8>
struct KMajor {
  static constexpr bool TRANSPOSED = false;
  static constexpr int BYTES = LINES * LINE_BYTES;

  static __device__ u64 descriptor(const u8* start) {
    return Swizzled<LINE_BYTES>::descriptor(start, 16, GROUP_LINES);
  }
  // The byte offset of a line in the stage's wgmma of that number. Each wgmma takes 32 bytes of terms.
  static __device__ constexpr int offset(int line, int product) { return line * LINE_BYTES + product * 32; }
};

// An MN-major operand: panels of PANEL lines, in which each term's lines are neighbours. wgmma reads only
// 16-bit types so.
template <int LINES, int PANEL>
struct MnMajor {
  static constexpr bool TRANSPOSED = true;
  static constexpr int PANELS = LINES / PANEL;
  static constexpr int PANEL_BYTES = BLOCK_K * PANEL * sizeof(T);
  static constexpr int BYTES = PANELS * PANEL_BYTES;
  static_assert(LINES % PANEL == 0);

  // The bytes that TMA loads of a panel, from a tensor of so many lines. TMA is slow to fill in lines that a
  // tensor lacks, so a box is no wider than its tensor. The rest of the panel makes results that are thrown
  // away.
  static __device__ constexpr int loaded_bytes(int lines) {
    return BLOCK_K * smaller<i64>(PANEL * sizeof(T), ceil_div(i64{lines} * sizeof(T), 16) * 16);
  }

  static __device__ u64 descriptor(const u8* start) {
    return Swizzled<2 * PANEL>::descriptor(start, PANEL_BYTES);
  }
  static __device__ constexpr int offset(int line, int product) {
    return line / PANEL * PANEL_BYTES + product * 16 * PANEL * 2;
  }
};

// A `Mma` for a stage that holds the left operand and then the right one.
template <class Left, class Right, int PRODUCTS = BLOCK_K * sizeof(T) / 32>
struct SharedMma {
  static constexpr int PENDING = 1;
  static constexpr int BYTES = Left::BYTES + Right::BYTES;
  u64 left;
  u64 right;

  __device__ SharedMma(const u8* stages, int first_row)
      : left(Left::descriptor(stages + Left::offset(first_row, 0))),
        right(Right::descriptor(stages + Left::BYTES)) {}

  __device__ __forceinline__ void issue(Accumulators& acc, const Step& step) const {
    const u32 stage = step.stage_offset / 16;
    wgmma_fence();
#pragma unroll
    for (int product = 0; product < PRODUCTS; ++product) {
#pragma unroll
      for (int slab = 0; slab < SLABS; ++slab) {
        wgmma<T, BLOCK_N, Left::TRANSPOSED, Right::TRANSPOSED>(
            acc[slab], left + (stage + Left::offset(64 * slab, product) / 16),
            right + (stage + Right::offset(0, product) / 16), step.adds || product > 0);
      }
    }
    wgmma_commit();
    wgmma_wait<PENDING>();
  }
};
