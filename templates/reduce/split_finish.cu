// The second launch of a split reduction. Each block merges the parts of its own columns, which spares a
// launch between the two. A softmax or norm then takes the chunks of split_scan.cu in reverse order.
//
// Constants: those of combine.cuh; BLOCKS_PER_SM.
#include <reduce/vocabulary.cuh>

#include "reduce/combine.cuh"

constexpr i64 CHUNKS = ceil_div(ALL_ROWS, CHUNK);

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    reduce_split_finish(const __grid_constant__ Params params) {
  const u32 column_block = gridDim.x - 1 - blockIdx.x;
  Place<ALL_ROWS % CHUNK == 0> place(params, column_block, 0);
  place.chunk = static_cast<Row>(CHUNKS - 1 - blockIdx.y) * CHUNK;
  wait_for_prior_kernel();
  release_next_kernel();

  Input input;
  Operands operands;
  if constexpr (ELEMENTWISE) input.load<true>(place);
  operands.load(place);

  merge_entries<smaller<i64>(CHUNKS, 1 << 16)>(
      params.parts, [&](int group, int part) { return partials_of(params, column_block, group)[part]; },
      ShareTotal{});
  Statistics statistics;
  read_totals(place, statistics);
  write_results<true>(place, statistics, input, operands, params.parts);
}
