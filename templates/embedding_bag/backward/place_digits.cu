// The second half of a pass of the radix sort: moves the entries into the order of one digit of their rows.
// Equal digits keep their order, so in the end each row's entries are in the order of their positions.
//
// Constants: those of scratch.cuh; SORT_ITEMS, a thread's entries in one tile; the host's SHARED_BYTES.
// A block takes its share tile by tile, and orders each in shared memory, so that it writes whole runs.
#include <common/types.cuh>

#include "embedding_bag/backward/scan.cuh"
#include "embedding_bag/backward/scratch.cuh"

constexpr int WARPS = SORT_THREADS / 32;
constexpr int TILE = SORT_THREADS * SORT_ITEMS;

struct Shared {
  Entry ordered[TILE];
  Count next[DIGITS];    // Where the block's next entry of each digit goes.
  Count origin[DIGITS];  // From a place in `ordered` to one in the result.
  Count warp_sums[DIGITS / 32];
  u16 ranks[WARPS][DIGITS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES && TILE < 1 << 16 && SORT_THREADS >= DIGITS);

// Fills `next` from the counts of all the table's blocks.
__device__ __forceinline__ void find_starts(const Job& job, Shared& shared) {
  constexpr int WIDTH = 16 / sizeof(Count);
  constexpr int LANES = DIGITS / WIDTH;
  constexpr int STEP = SORT_THREADS / LANES;
  constexpr int BATCH = 9;
  using Counts = Vector<Count, WIDTH>;
  const Counts* histograms =
      reinterpret_cast<const Counts*>(job.scratch.block_counts()) + job.place.first * LANES;
  Counts all{};
  Counts earlier{};
#pragma unroll 1
  for (u32 first = threadIdx.x / LANES; first < job.place.blocks; first += BATCH * STEP) {
    Counts counts[BATCH] = {};
#pragma unroll
    for (int k = 0; k < BATCH; ++k) {
      const u32 block = first + k * STEP;
      if (block < job.place.blocks) counts[k] = histograms[block * LANES + threadIdx.x % LANES];
    }
    keep_loads_above();
#pragma unroll
    for (int k = 0; k < BATCH; ++k) {
#pragma unroll
      for (int i = 0; i < WIDTH; ++i) {
        all.at[i] += counts[k].at[i];
        earlier.at[i] += first + k * STEP < job.place.block ? counts[k].at[i] : 0;
      }
    }
  }
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) {
    atomicAdd(&shared.origin[threadIdx.x % LANES * WIDTH + i], all.at[i]);
    atomicAdd(&shared.next[threadIdx.x % LANES * WIDTH + i], earlier.at[i]);
  }
  __syncthreads();
  const Count smaller_digits = sum_before<DIGITS>(shared.origin[threadIdx.x % DIGITS], shared.warp_sums);
  if (threadIdx.x < DIGITS) shared.next[threadIdx.x] += smaller_digits;
}

// The warp's lanes that have this lane's digit. A ballot for each bit is quicker than a match of 32 values.
__device__ __forceinline__ u32 lanes_with(u32 digit) {
  u32 lanes = ~0u;
#pragma unroll
  for (int bit = 0; bit < DIGIT_BITS; ++bit) {
    const bool is_set = (digit >> bit & 1) != 0;
    lanes &= __ballot_sync(~0u, is_set) ^ (is_set ? 0 : ~0u);
  }
  return lanes;
}

extern "C" __global__ void __launch_bounds__(SORT_THREADS, 1)
    place_digits(const __grid_constant__ Tables tables, const __grid_constant__ Memory memory,
                 SortPass pass) {
  const Job job = find_job(tables, memory);
  const Scratch& scratch = job.scratch;
  Shared& shared = *reinterpret_cast<Shared*>(dynamic_shared());
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int first_item = warp * 32 * SORT_ITEMS + lane;
  const i64 begin = job.place.block * pass.share;
  const i64 end = smaller(begin + pass.share, job.in.total_indices);
  const auto digit_of = [&](const Entry& entry) {
    return static_cast<u32>(entry.row >> pass.shift) % DIGITS;
  };

  // Past the end lie entries of the greatest digit, which stay last in their tile.
  Entry entries[SORT_ITEMS];
  const auto fetch = [&](i64 tile) {
#pragma unroll
    for (int k = 0; k < SORT_ITEMS; ++k) {
      const i64 at = tile + first_item + k * 32;
      entries[k] = at < end ? scratch.entry(at) : Entry{~Count{0}, 0};
    }
  };

  if (threadIdx.x < DIGITS) shared.next[threadIdx.x] = shared.origin[threadIdx.x] = 0;
  __syncthreads();
  wait_for_prior_kernel();
  release_next_kernel();
  fetch(begin);
  find_starts(job, shared);

#pragma unroll 1
  for (i64 tile = begin; tile < end; tile += TILE) {
    const int count = static_cast<int>(smaller<i64>(end - tile, TILE));

    // Rank each entry among its warp's of the same digit.
#pragma unroll
    for (int digit = 0; digit < DIGITS; digit += 32) shared.ranks[warp][digit + lane] = 0;
    u32 ranks[SORT_ITEMS] = {};
#pragma unroll
    for (int k = 0; k < SORT_ITEMS; ++k) {
      if (first_item - lane + k * 32 >= count) continue;
      const u32 digit = digit_of(entries[k]);
      const u32 same = lanes_with(digit);
      __syncwarp();
      ranks[k] = shared.ranks[warp][digit] + __popc(same & ((1u << lane) - 1));
      __syncwarp();
      if (same >> lane == 1) shared.ranks[warp][digit] = static_cast<u16>(ranks[k] + 1);
    }
    __syncthreads();

    // Turn the warps' counts into their places in the tile.
    u32 of_digit = 0;
    if (threadIdx.x < DIGITS) {
#pragma unroll
      for (int other = 0; other < WARPS; ++other) of_digit += shared.ranks[other][threadIdx.x];
    }
    u32 place = static_cast<u32>(sum_before<DIGITS>(of_digit, shared.warp_sums));
    if (threadIdx.x < DIGITS) {
      shared.origin[threadIdx.x] = shared.next[threadIdx.x] - place;
      shared.next[threadIdx.x] += of_digit;
#pragma unroll
      for (int other = 0; other < WARPS; ++other) {
        const u32 of_warp = shared.ranks[other][threadIdx.x];
        shared.ranks[other][threadIdx.x] = static_cast<u16>(place);
        place += of_warp;
      }
    }
    __syncthreads();

#pragma unroll
    for (int k = 0; k < SORT_ITEMS; ++k) {
      if (first_item + k * 32 < count)
        shared.ordered[shared.ranks[warp][digit_of(entries[k])] + ranks[k]] = entries[k];
    }
    fetch(tile + TILE);
    __syncthreads();

    // In the last pass a tile's equal rows are neighbours, so a hot row is marked once a tile.
#pragma unroll 4
    for (int at = threadIdx.x; at < count; at += SORT_THREADS) {
      const Entry entry = shared.ordered[at];
      scratch.next_entry(shared.origin[digit_of(entry)] + at) = entry;
      if (pass.marks_rows && (at == 0 || shared.ordered[at - 1].row != entry.row)) {
        atomicOr(&scratch.touched_word(entry.row / 32), 1u << entry.row % 32);
      }
    }
  }
}
