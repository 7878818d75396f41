// Numbers some of a block's threads in their order, so that they can fill a list with no gaps.
//
// Constants: THREADS.
#pragma once

#include "common/types.cuh"

struct Rank {
  int before;  // The chosen threads below this one.
  int total;
};

// All threads call this. `counts` is shared memory for an int a warp; a barrier must precede its next use.
__device__ __forceinline__ Rank rank_in_block(bool is_chosen, int* counts) {
  const u32 chosen = __ballot_sync(~0u, is_chosen);
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  if (lane == 0) counts[warp] = __popc(chosen);
  __syncthreads();
  Rank rank{__popc(chosen & ((1u << lane) - 1)), 0};
#pragma unroll
  for (int other = 0; other < THREADS / 32; ++other) {
    if (other < warp) rank.before += counts[other];
    rank.total += counts[other];
  }
  return rank;
}
