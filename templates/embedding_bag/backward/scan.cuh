// A prefix sum over a block's first threads.
//
// Constant: Count.
#pragma once

// The sum of the values of the threads before this one. All threads call it; the first THREADS take part.
template <int THREADS>
__device__ __forceinline__ Count sum_before(Count value, Count (&warp_sums)[THREADS / 32]) {
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  Count sum = value;
  if (threadIdx.x < THREADS) {
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
      const Count earlier = __shfl_up_sync(~0u, sum, step);
      if (lane >= step) sum += earlier;
    }
    if (lane == 31) warp_sums[warp] = sum;
  }
  __syncthreads();
#pragma unroll
  for (int other = 0; other < THREADS / 32; ++other) sum += other < warp ? warp_sums[other] : 0;
  return sum - value;
}
