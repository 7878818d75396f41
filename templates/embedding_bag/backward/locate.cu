// Finds each position's bag and row, and makes the entries that are then sorted by row.
//
// Constants: those of scratch.cuh; Index and Offset; LOOKUP; SPARSE; ARGMAX_DIM, which is 0 but for a
// maximum; and ARGMAX_VECTOR, the columns in one access to `argmax`. A thread takes one position.
#include <common/types.cuh>

#include "embedding_bag/backward/scratch.cuh"

static_assert(SURVEY_BLOCKS <= LOCATE_THREADS && 32 % ARGMAX_VECTOR == 0);

// For sorted offsets, of which `least` to `most` are at or before the position.
__device__ __forceinline__ Count find_bag(const Operands& in, i64 position, Count least, Count most) {
  while (least < most) {
    const Count middle = least + (most - least) / 2;
    if (clamped_offset<Offset>(in, middle) <= position) {
      least = middle + 1;
    } else {
      most = middle;
    }
  }
  return least == 0 || least > static_cast<Count>(in.num_bags) ? NO_BAG : least - 1;
}

// Takes the skipped indices out of their bags' counts, with one atomic for each bag that a warp meets.
__device__ __forceinline__ void discount(const Scratch& scratch, Count bag, bool is_skipped) {
  const u32 lanes = __ballot_sync(~0u, is_skipped);
  if (!is_skipped) return;
  const u32 same = __match_any_sync(lanes, bag);
  if (static_cast<int>(threadIdx.x % 32) == __ffs(same) - 1)
    atomicAdd(&scratch.count(bag), Count{0} - __popc(same));
}

// Notes the columns in which `row` won its bag, and returns whether there is one.
__device__ __forceinline__ bool note_wins(const Operands& in, i64 bag, Index row, u32* words) {
  using Winners = Vector<Index, ARGMAX_VECTOR>;
  const Index* winners = element<const Index>(in.argmax, bag);
  const i64 step = ARGMAX_VECTOR > 1 ? 1 : in.argmax.column_stride;
  u32 any = 0;
#pragma unroll 1
  for (int first = 0; first < ARGMAX_DIM; first += 32) {
    u32 word = 0;
#pragma unroll
    for (int bit = 0; bit < 32; bit += ARGMAX_VECTOR) {
      if (ARGMAX_DIM % 32 != 0 && first + bit >= ARGMAX_DIM) continue;
      const Winners some = *reinterpret_cast<const Winners*>(winners + (first + bit) * step);
#pragma unroll
      for (int i = 0; i < ARGMAX_VECTOR; ++i) word |= some.at[i] == row ? 1u << (bit + i) : 0;
    }
    words[first / 32] = word;
    any |= word;
  }
  return any != 0;
}

extern "C" __global__ void __launch_bounds__(LOCATE_THREADS)
    locate(const __grid_constant__ Tables tables, const __grid_constant__ Memory memory, u32 survey_blocks) {
  const Job job = find_job(tables, memory);
  const Operands& in = job.in;
  const Scratch& scratch = job.scratch;
  const BlockPlace& place = job.place;
  const i64 position = i64{place.block} * LOCATE_THREADS + threadIdx.x;
  const bool exists = position < in.total_indices;
  wait_for_prior_kernel();
  release_next_kernel();

  const Index index = exists ? *at_position<const Index>(in, in.indices, position) : -1;
  const Count least = LOOKUP ? 0 : scratch.milestone(place.block);
  const Count most = LOOKUP ? 0 : scratch.milestone(place.block + 1);
  const bool overlap =
      !LOOKUP && __syncthreads_or(threadIdx.x < survey_blocks && scratch.decrease(threadIdx.x));
  if (position == 0) scratch.bags_overlap() = overlap;

  const i64 row = row_of(in, index);
  const Count bag = !exists || overlap ? NO_BAG : LOOKUP ? position : find_bag(in, position, least, most);
  if (scratch.counts != nullptr) {
    discount(scratch, bag, row < 0 && bag != NO_BAG);
    if (overlap && row < 0) {
      for_each_bag_of<Offset>(in, position,
                              [&](i64 holder, i64) { atomicAdd(&scratch.count(holder), ~Count{0}); });
    }
  }
  if (!exists) return;

  bool adds = row >= 0 && bag != NO_BAG;
  if (ARGMAX_DIM > 0 && adds) adds = note_wins(in, bag, index, scratch.won(position, ARGMAX_DIM));
  scratch.bag(position) = adds ? bag : NO_BAG;
  if (scratch.entries == nullptr) return;
  if (overlap && row >= 0) {
    // A dense gradient's row may sum to nothing, but a sparse one lists only the rows of some bag.
    adds = !SPARSE;
    if (SPARSE) for_each_bag_of<Offset>(in, position, [&](i64, i64) { adds = true; });
  }
  const i64 key = adds ? row : in.num_embeddings;
  scratch.entry(position) = {static_cast<Count>(key), static_cast<Count>(position)};
}
