// The first half of a pass of the radix sort: each block counts the digits in its share of the entries.
//
// Constants: those of scratch.cuh.
#include <common/types.cuh>

#include "embedding_bag/backward/scratch.cuh"

constexpr int BATCH = 8;

extern "C" __global__ void __launch_bounds__(SORT_THREADS)
    count_digits(const __grid_constant__ Tables tables, const __grid_constant__ Memory memory,
                 SortPass pass) {
  const Job job = find_job(tables, memory);
  const Scratch& scratch = job.scratch;
  const BlockPlace& place = job.place;
  Count* counts = reinterpret_cast<Count*>(dynamic_shared());
  const i64 begin = place.block * pass.share;
  const i64 end = smaller(begin + pass.share, job.in.total_indices);
  if (threadIdx.x < DIGITS) counts[threadIdx.x] = 0;
  __syncthreads();
  wait_for_prior_kernel();
  release_next_kernel();

  for (i64 first = begin + threadIdx.x; first < end; first += BATCH * SORT_THREADS) {
    Count rows[BATCH];
#pragma unroll
    for (int k = 0; k < BATCH; ++k) {
      rows[k] = scratch.entry(smaller(first + k * SORT_THREADS, end - 1)).row;
    }
#pragma unroll
    for (int k = 0; k < BATCH; ++k) {
      if (first + k * SORT_THREADS < end) atomicAdd(&counts[(rows[k] >> pass.shift) % DIGITS], Count{1});
    }
  }
  __syncthreads();
  if (threadIdx.x < DIGITS) scratch.block_counts()[blockIdx.x * DIGITS + threadIdx.x] = counts[threadIdx.x];
}
