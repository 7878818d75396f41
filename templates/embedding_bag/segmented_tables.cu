// The bags of many tables, as a segmented reduction. A block serves one table.
//
// Constants: those of segments.cuh, with a DIM of 0 where the tables' widths differ; MIN_BLOCKS, the launch
// bound; LANES, the most threads that read a row together.
#include <common/types.cuh>

#include "embedding_bag/segments.cuh"
#include "embedding_bag/tables.cuh"

static_assert(LANES <= THREADS);

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
    segmented_tables(const __grid_constant__ TableList list, const __grid_constant__ BlockRuns runs) {
  const BlockPlace place = find_place(runs.ends);
  const TableOperands in = operands_of<T>(list, place.table);
  const u32 pieces = static_cast<u32>(width_of<DIM>(in)) / VECTOR;
  const u32 lanes = ceil_div(pieces, ceil_div(pieces, LANES));
  reduce_bags<false>(in, {pieces, lanes}, place.block, runs.bags[place.table], nullptr);
}
