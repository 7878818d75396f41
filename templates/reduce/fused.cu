// A reduction, softmax or norm in one launch: a block, or a cluster of CLUSTER blocks, has whole columns. If
// they fit its registers, the input is read once.
//
// Constants: those of combine.cuh; CLUSTER; BLOCKS_PER_SM, without which ptxas saves registers by
// waiting for some loads before it issues the others.
#include <reduce/vocabulary.cuh>

#include "common/direction.cuh"
#include "ptx/cluster.cuh"
#include "reduce/combine.cuh"

constexpr bool RESIDENT = ALL_ROWS <= CLUSTER * CHUNK;

// Each block sends its totals to all, so that none has to outlive another's reads.
template <class At>
__device__ __forceinline__ void combine_in_cluster(const At& place, const Statistics& statistics, int part) {
  cluster_wait();  // Every block has started.
  combine_in_block(place, statistics, [part](int group, Statistic total) {
#pragma unroll
    for (int rank = 0; rank < (ELEMENTWISE ? CLUSTER : 1); ++rank)
      in_block(cluster_totals(), rank)[part * GROUPS + group] = total;
  });
  cluster_arrive();
  cluster_wait();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    reduce_fused(const __grid_constant__ Params params) {
  const int part = blockIdx.x % CLUSTER;
  const u32 column_block = block_in_direction(params.backwards) / CLUSTER;
  Place<ALL_ROWS % CHUNK == 0 && ALL_ROWS >= CLUSTER * CHUNK> place(params, column_block, part);
  if constexpr (CLUSTER > 1) cluster_arrive_relaxed();
  wait_for_prior_kernel();
  release_next_kernel();

  Input input;
  Operands operands;
  Statistics statistics;
  if constexpr (RESIDENT) {
    input.load(place);
    operands.load(place);
    statistics.add<true>(place, input);
  } else {
    statistics.scan(place, input, CLUSTER);
    operands.load(place);
  }

  combine_in_warp(statistics);
  if constexpr (CLUSTER > 1) {
    combine_in_cluster(place, statistics, part);
    if (!ELEMENTWISE && part > 0) return;
    merge_entries<CLUSTER>(
        CLUSTER, [](int group, int rank) { return cluster_totals()[rank * GROUPS + group]; }, ShareTotal{});
    read_totals(place, statistics);
  } else if constexpr (TABLE_ENTRIES > 1) {
    combine_in_block(place, statistics, ShareTotal{});
    read_totals(place, statistics);
  }
  write_results<false>(place, statistics, input, operands, RESIDENT ? 0 : CLUSTER);
}
