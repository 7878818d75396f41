// The first step of a maximum's gradient: a thread empties one bin. It takes no constants.
#include <common/types.cuh>

#include "embedding_bag/binned/layout.cuh"
#include "ptx/block.cuh"

extern "C" __global__ void __launch_bounds__(BIN_THREADS) empty_bins(const __grid_constant__ BagBins bins) {
  const u32 bin = blockIdx.x * BIN_THREADS + threadIdx.x;
  wait_for_prior_kernel();
  release_next_kernel();
  if (bin < bins.bins) bins.counts[bin] = 0;
}
