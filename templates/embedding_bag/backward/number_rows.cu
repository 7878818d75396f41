// The second half of numbering a sparse gradient's rows: lists the distinct rows, and copies the sorted
// entries with each row's place in that list instead of the row.
//
// Constants: those of scratch.cuh; the host's SHARED_BYTES. A thread takes ITEMS neighbouring entries at a
// time.
#include <common/types.cuh>

#include "embedding_bag/backward/scan.cuh"
#include "embedding_bag/backward/scratch.cuh"

constexpr int ITEMS = 4;

struct Shared {
  Count all;   // The table's distinct rows,
  Count next;  // and those that begin before the entries in hand.
  Count warp_sums[NUMBER_THREADS / 32];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// `counts` takes each table's number of rows.
extern "C" __global__ void __launch_bounds__(NUMBER_THREADS)
    number_rows(const __grid_constant__ Tables tables, const __grid_constant__ Memory memory, i64 share,
                BagTensor counts) {
  const Job job = find_job(tables, memory);
  const Operands& in = job.in;
  const Scratch& scratch = job.scratch;
  const BlockPlace& place = job.place;
  Shared& shared = *reinterpret_cast<Shared*>(dynamic_shared());
  const Count no_row = static_cast<Count>(in.num_embeddings);
  const i64 begin = place.block * share;
  const i64 end = smaller(begin + share, in.total_indices);
  if (threadIdx.x == 0) shared.all = shared.next = 0;
  __syncthreads();
  wait_for_prior_kernel();
  release_next_kernel();

  Count all = 0;
  Count earlier = 0;
  for (u32 block = threadIdx.x; block < place.blocks; block += NUMBER_THREADS) {
    const Count count = scratch.block_counts()[place.first + block];
    all += count;
    earlier += block < place.block ? count : 0;
  }
  atomicAdd(&shared.all, all);
  atomicAdd(&shared.next, earlier);
  __syncthreads();

  const i64 thread = i64{place.block} * NUMBER_THREADS + threadIdx.x;
  if (thread == 0) *element<i64>(counts, place.table) = scratch.distinct_rows() = shared.all;
  const i64 room = smaller(in.num_embeddings, in.total_indices);
  for (i64 at = shared.all + thread; at < room; at += i64{place.blocks} * NUMBER_THREADS)
    *element<i64>(job.written, at) = -1;

#pragma unroll 1
  for (i64 tile = begin; tile < end; tile += NUMBER_THREADS * ITEMS) {
    const i64 first = tile + threadIdx.x * ITEMS;
    Count before = first > 0 && first < end ? scratch.entry(first - 1).row : no_row;
    Entry entries[ITEMS];
    bool begins_row[ITEMS];
    Count own = 0;
#pragma unroll
    for (int k = 0; k < ITEMS; ++k)
      entries[k] = first + k < end ? scratch.entry(first + k) : Entry{no_row, 0};
#pragma unroll
    for (int k = 0; k < ITEMS; ++k) {
      begins_row[k] = entries[k].row != before && entries[k].row != no_row;
      before = entries[k].row;
      own += begins_row[k] ? 1 : 0;
    }

    Count next = shared.next;
    next += sum_before<NUMBER_THREADS>(own, shared.warp_sums);
#pragma unroll
    for (int k = 0; k < ITEMS; ++k) {
      if (begins_row[k]) *element<i64>(job.written, next++) = entries[k].row;
      if (entries[k].row != no_row) entries[k].row = next - 1;
      if (first + k < end) scratch.next_entry(first + k) = entries[k];
    }
    if (threadIdx.x == NUMBER_THREADS - 1) shared.next = next;
    __syncthreads();
  }
}
