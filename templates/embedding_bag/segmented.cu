// The bags of one table, as a segmented reduction.
//
// Constants: those of segments.cuh; MIN_BLOCKS, the launch bound; LANES, the threads that read a row
// together.
#include <common/types.cuh>

#include "embedding_bag/segments.cuh"

static_assert(LANES <= THREADS);

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
    segmented(const __grid_constant__ BagOperands in, Partial* workspace, int block_bags) {
  reduce_bags<true>(in, {PIECES, LANES}, blockIdx.x, block_bags, workspace);
}
