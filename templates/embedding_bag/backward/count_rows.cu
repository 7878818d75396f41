// The first half of numbering a sparse gradient's rows: each block counts those that begin in its share of
// the sorted entries.
//
// Constants: those of scratch.cuh.
#include <common/types.cuh>

#include "embedding_bag/backward/scratch.cuh"

extern "C" __global__ void __launch_bounds__(NUMBER_THREADS)
    count_rows(const __grid_constant__ Tables tables, const __grid_constant__ Memory memory, i64 share) {
  const Job job = find_job(tables, memory);
  const Operands& in = job.in;
  const Scratch& scratch = job.scratch;
  Count& total = *reinterpret_cast<Count*>(dynamic_shared());
  const Count no_row = static_cast<Count>(in.num_embeddings);
  const i64 begin = job.place.block * share;
  const i64 end = smaller(begin + share, in.total_indices);
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  wait_for_prior_kernel();
  release_next_kernel();

  Count own = 0;
#pragma unroll 4
  for (i64 at = begin + threadIdx.x; at < end; at += NUMBER_THREADS) {
    const Count row = scratch.entry(at).row;
    const Count before = at == 0 ? no_row : scratch.entry(at - 1).row;
    own += row != before && row != no_row ? 1 : 0;
  }
  atomicAdd(&total, own);
  __syncthreads();
  if (threadIdx.x == 0) scratch.block_counts()[blockIdx.x] = total;
}
