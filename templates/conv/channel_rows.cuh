// Operands whose rows in shared memory are BLOCK_K input channels.
//
// TMA is slow to fill in channels that a tensor lacks, so a box is no longer than the tensor's rows. A row
// still has the room of BLOCK_K, and the products stop after its last channel.
#pragma once

#include "common/swizzle.cuh"
#include "conv/geometry.cuh"
#include "ptx/mbarrier.cuh"

constexpr int ROW_BYTES = BLOCK_K * sizeof(T);
constexpr int LOADED_ROW_BYTES = smaller<i64>(ROW_BYTES, ceil_div(i64{GROUP_IN} * sizeof(T), 16) * 16);
constexpr int ROW_PRODUCTS = ceil_div(LOADED_ROW_BYTES, 32);

// Zeros for the half of a last product that no load writes. The whole block calls this.
template <int BYTES, int THREADS>
__device__ __forceinline__ void pad_rows(u8* rows) {
  if constexpr (LOADED_ROW_BYTES % 32 != 0) {
    for (u32 row = threadIdx.x; row < BYTES / ROW_BYTES; row += THREADS)
      *reinterpret_cast<Vector<u32, 4>*>(rows + Swizzled<ROW_BYTES>::offset(row, LOADED_ROW_BYTES / 16)) = {};
    fence_async_shared();
  }
}
