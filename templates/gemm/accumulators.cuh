// The accumulators of one consumer warpgroup of gemm/wgmma_pipeline.cuh. A slab is the 64 rows of one wgmma
// instruction, by BLOCK_N columns.
//
// Constants: BLOCK_M, BLOCK_N, CONSUMERS.
#pragma once

#include "common/types.cuh"

constexpr int SLABS = BLOCK_M / CONSUMERS / 64;

using Accumulators = f32[SLABS][BLOCK_N / 2];

// The row of this thread's accumulators in the upper or lower half of a slab. `half` is 0 to 2 SLABS - 1.
__device__ __forceinline__ int wgmma_row(int half) {
  return half / 2 * 64 + threadIdx.x % 128 / 32 * 16 + half % 2 * 8 + threadIdx.x % 32 / 4;
}
