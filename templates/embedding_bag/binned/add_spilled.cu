// Adds the terms that found no room in a bin to the table's gradient, with atomics.
//
// Constants: those of bins.cuh; Index. A thread takes one column of SPILL_BAGS bags, and first adds up the
// terms that share a winner, so a hot row gets few atomics.
#include <common/types.cuh>

#include "embedding_bag/binned/bins.cuh"

extern "C" __global__ void __launch_bounds__(BIN_THREADS)
    add_spilled(const __grid_constant__ BagOperands in, const __grid_constant__ BagTensor gradient,
                const __grid_constant__ BagBins bins) {
  const u32 thread = blockIdx.x * BIN_THREADS + threadIdx.x;
  const i64 first_bag = i64{thread / DIM} * SPILL_BAGS;
  const int column = thread % DIM;
  wait_for_prior_kernel();
  release_next_kernel();

  u32 words[SPILL_BAGS];
#pragma unroll
  for (int u = 0; u < SPILL_BAGS; ++u)
    words[u] = first_bag + u < in.num_bags ? bins.spilled[(first_bag + u) * SPILL_WORDS + column / 32] : 0;
  keep_loads_above();

  int rows[SPILL_BAGS];
  T sums[SPILL_BAGS];
#pragma unroll
  for (int u = 0; u < SPILL_BAGS; ++u) {
    const bool is_spilled = (words[u] >> column % 32 & 1) != 0;
    rows[u] = is_spilled ? static_cast<int>(*element<const Index>(in.argmax, first_bag + u, column)) : -1;
    sums[u] = is_spilled ? *element<const T>(in.output, first_bag + u, column) : 0;
  }
  keep_loads_above();

#pragma unroll
  for (int u = 0; u < SPILL_BAGS; ++u) {
    if (rows[u] < 0) continue;
#pragma unroll
    for (int later = u + 1; later < SPILL_BAGS; ++later) {
      if (rows[later] != rows[u]) continue;
      sums[u] += sums[later];
      rows[later] = -1;
    }
    atomicAdd(element<T>(gradient, rows[u], column), sums[u]);
  }
}
