// The first launch of a split reduction. The parts of a column take its chunks in turns, and each leaves its
// statistics in the workspace.
//
// Constants: those of combine.cuh; BLOCKS_PER_SM.
#include <reduce/vocabulary.cuh>

#include "reduce/combine.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    reduce_split_scan(const __grid_constant__ Params params) {
  const int part = blockIdx.y;
  Place<ALL_ROWS % CHUNK == 0> place(params, blockIdx.x, part);
  wait_for_prior_kernel();
  release_next_kernel();

  Input input;
  Statistics statistics;
  statistics.scan(place, input, params.parts);
  combine_in_warp(statistics);
  combine_in_block(place, statistics,
                   [&](int group, Statistic total) { partials_of(params, blockIdx.x, group)[part] = total; });
}
