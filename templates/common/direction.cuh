// The order in which a launch takes its work. One that goes backwards, after one that went forwards, finds
// the first of its input in the L2 cache.
#pragma once

#include "common/types.cuh"

__device__ __forceinline__ u32 in_direction(bool backwards, u32 index, u32 count) {
  return backwards ? count - 1 - index : index;
}

// What stands in for `blockIdx.x`.
__device__ __forceinline__ u32 block_in_direction(bool backwards) {
  return in_direction(backwards, blockIdx.x, gridDim.x);
}
