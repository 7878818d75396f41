// The first step of an embedding bag's gradient: reads the offsets, and clears the map of touched rows.
//
// Constants: those of scratch.cuh; Offset. All of a table's threads loop over the bags, and then over the
// map.
#include <common/types.cuh>

#include "embedding_bag/backward/scratch.cuh"

extern "C" __global__ void __launch_bounds__(SURVEY_THREADS)
    survey(const __grid_constant__ Tables tables, const __grid_constant__ Memory memory, i64 offsets) {
  const Job job = find_job(tables, memory);
  const Operands& in = job.in;
  const Scratch& scratch = job.scratch;
  const BlockPlace& place = job.place;
  const i64 thread = place.block * SURVEY_THREADS + threadIdx.x;
  const i64 threads = place.blocks * SURVEY_THREADS;
  const i64 map_words = scratch.touched == nullptr ? 0 : in.num_embeddings / 32 + 1;
  wait_for_prior_kernel();
  release_next_kernel();

  // Gap `at` lies before offset `at`. The first and the last are in no bag.
  bool decreases = false;
  for (i64 at = thread; at <= offsets && offsets > 0; at += threads) {
    const i64 begin = at == 0 ? 0 : clamped_offset<Offset>(in, at - 1);
    const i64 end = at == offsets ? in.total_indices + LOCATE_THREADS : clamped_offset<Offset>(in, at);
    decreases |= end < begin;
    if (scratch.counts != nullptr && at > 0 && at < offsets) scratch.count(at - 1) = end - begin;
#pragma unroll 1
    for (i64 stone = ceil_div(begin, LOCATE_THREADS); stone * LOCATE_THREADS < end; ++stone) {
      scratch.milestone(stone) = at;
    }
  }
  for (i64 word = thread; word < map_words; word += threads) scratch.touched_word(word) = 0;

  const u32 any = __syncthreads_or(decreases);
  if (threadIdx.x == 0) scratch.decrease(place.block) = any;
}
