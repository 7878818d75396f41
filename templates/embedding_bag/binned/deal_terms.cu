// Puts each term of a maximum's gradient into the bin of its winner, if that is a row of its bag.
//
// Constants: those of bins.cuh; Index and Offset; LOOKUP; COLUMNS, a lane's terms; the host's SHARED_BYTES.
//
// A warp takes 32 * COLUMNS columns of one bag. It hashes their winners, looks the bag's indices up among
// them, and then takes room for all of a winner's terms with one atomic.
#include <common/types.cuh>

#include "embedding_bag/binned/bins.cuh"
#include "ptx/keep.cuh"

constexpr int WARPS = BIN_THREADS / 32;
constexpr int SLICES = ceil_div(DIM, 32 * COLUMNS);
constexpr int BATCH = 4;
constexpr int SLOT_BITS = 8;
constexpr int SLOTS = 1 << SLOT_BITS;
constexpr u32 NO_ROW = ~0u;
constexpr u32 IN_BAG = 1u << 31;

struct alignas(16) Waiting {
  T value;
  u32 row;
  u16 in_bin;  // The bin's capacity, if it found no room.
  u16 column;
};

// A warp's hash table. It is at most half full, so every probe ends.
struct Winners {
  u32 rows[SLOTS];
  u32 tallies[SLOTS];  // A row's terms, with IN_BAG; later, where in the bin they start.

  // Its memory, once it has served.
  __device__ __forceinline__ Vector<u32, 4>* words() { return reinterpret_cast<Vector<u32, 4>*>(this); }

  __device__ __forceinline__ static u32 home(u32 row) { return row * 0x9E3779B1u >> (32 - SLOT_BITS); }

  __device__ __forceinline__ u32 insert(u32 row) {
    for (u32 slot = home(row);; slot = (slot + 1) % SLOTS) {
      const u32 held = atomicCAS(&rows[slot], NO_ROW, row);
      if (held == NO_ROW || held == row) return slot;
    }
  }

  __device__ __forceinline__ void confirm(u32 row) {
    u32 slot = home(row);
    while (rows[slot] != NO_ROW && rows[slot] != row) slot = (slot + 1) % SLOTS;
    if (rows[slot] != NO_ROW) atomicOr(&tallies[slot], IN_BAG);
  }
};
static_assert(2 * 32 * COLUMNS <= SLOTS && WARPS * sizeof(Winners) <= SHARED_BYTES);

__device__ __forceinline__ void deal(const BagOperands& in, const BagBins& bins, u32 bag, int first_column) {
  Winners& winners = reinterpret_cast<Winners*>(dynamic_shared())[threadIdx.x / 32];
  const int lane = threadIdx.x % 32;
  const auto column_at = [&](int k) { return first_column + k * 32 + lane; };

  const i64 begin = LOOKUP ? bag : clamped_offset<Offset>(in, bag);
  const i64 end = LOOKUP ? begin + 1 : clamped_offset<Offset>(in, i64{bag} + 1);
  Index named[COLUMNS];
  T values[COLUMNS];
#pragma unroll
  for (int k = 0; k < COLUMNS; ++k) {
    named[k] = column_at(k) < DIM ? *element<const Index>(in.argmax, bag, column_at(k)) : -1;
    values[k] = column_at(k) < DIM ? *element<const T>(in.output, bag, column_at(k)) : 0;
  }
  Index indices[BATCH];
  const auto fetch = [&](i64 first) {
#pragma unroll
    for (int u = 0; u < BATCH; ++u) {
      const i64 at = first + u * 32 + lane;
      indices[u] = at < end ? *element<const Index>(in.indices, at) : -1;
    }
  };
  fetch(begin);
#pragma unroll
  for (int slot = 0; slot < SLOTS; slot += 32) {
    winners.rows[slot + lane] = NO_ROW;
    winners.tallies[slot + lane] = 0;
  }
  __syncwarp();

  // Rank each term among those of its winner.
  u32 rows[COLUMNS];
  u32 slots[COLUMNS] = {};
  u32 ranks[COLUMNS] = {};
#pragma unroll
  for (int k = 0; k < COLUMNS; ++k) {
    rows[k] = static_cast<u32>(row_of(in, named[k]));
    if (rows[k] == NO_ROW) continue;
    slots[k] = winners.insert(rows[k]);
    ranks[k] = atomicAdd(&winners.tallies[slots[k]], 1u);
  }
  __syncwarp();

#pragma unroll 1
  for (i64 first = begin; first < end; first += BATCH * 32) {
#pragma unroll
    for (int u = 0; u < BATCH; ++u) {
      const u32 row = static_cast<u32>(row_of(in, indices[u]));
      if (row != NO_ROW) winners.confirm(row);
    }
    fetch(first + BATCH * 32);
  }
  __syncwarp();

  // A winner's first term takes the room.
  u32 starts[COLUMNS];
  u32 sizes[COLUMNS];
#pragma unroll
  for (int k = 0; k < COLUMNS; ++k) {
    const u32 tally = winners.tallies[slots[k]];
    if (tally < IN_BAG) rows[k] = NO_ROW;
    sizes[k] = rows[k] != NO_ROW && ranks[k] == 0 ? tally - IN_BAG : 0;
    starts[k] = bins.capacity;
    if (sizes[k] > 0) starts[k] = atomicAdd(&bins.counts[bin_of(bins, rows[k])], sizes[k]);
  }
  __syncwarp();
#pragma unroll
  for (int k = 0; k < COLUMNS; ++k) {
    if (sizes[k] > 0) winners.tallies[slots[k]] = starts[k];
  }
  __syncwarp();

  // Line the terms up by their winners, so that neighbouring lanes store to the same sectors.
  u32 led = 0;
#pragma unroll
  for (int k = 0; k < COLUMNS; ++k) led += sizes[k];
  u32 end_in_line = led;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const u32 before = __shfl_up_sync(~0u, end_in_line, distance);
    if (lane >= distance) end_in_line += before;
  }
  const u32 line_length = __shfl_sync(~0u, end_in_line, 31);
#pragma unroll
  for (int k = 0; k < COLUMNS; ++k) {
    if (sizes[k] > 0) winners.rows[slots[k]] = end_in_line -= sizes[k];
  }
  __syncwarp();
  u32 in_line[COLUMNS];
  u32 in_bin[COLUMNS];
#pragma unroll
  for (int k = 0; k < COLUMNS; ++k) {
    in_line[k] = winners.rows[slots[k]] + ranks[k];
    in_bin[k] = smaller(winners.tallies[slots[k]] + ranks[k], bins.capacity);
    const u32 spilled = __ballot_sync(~0u, rows[k] != NO_ROW && in_bin[k] == bins.capacity);
    if (lane == 0 && column_at(k) < DIM) bins.spilled[u64{bag} * SPILL_WORDS + column_at(k) / 32] = spilled;
  }
  __syncwarp();
#pragma unroll
  for (int k = 0; k < COLUMNS; ++k) {
    if (rows[k] == NO_ROW) continue;
    const Waiting term{values[k], rows[k], static_cast<u16>(in_bin[k]), static_cast<u16>(column_at(k))};
    winners.words()[in_line[k]] = bits_as<Vector<u32, 4>>(term);
  }
  __syncwarp();

  // Each term that the writes push out of the cache costs them a turn of the memory.
#pragma unroll
  for (int k = 0; k < COLUMNS; ++k) {
    if (k * 32 + lane >= line_length) break;
    const auto waiting = bits_as<Waiting>(winners.words()[k * 32 + lane]);
    if (waiting.in_bin == bins.capacity) continue;
    const u32 bin = bin_of(bins, waiting.row);
    const Term term{waiting.value, (waiting.row - (bin << bins.slab_bits) * ROWS) * DIM + waiting.column};
    using Words = Vector<u32, sizeof(Term) / 4>;
    store_to_keep(reinterpret_cast<Words*>(terms_of(bins, bin) + waiting.in_bin), bits_as<Words>(term));
  }
}

extern "C" __global__ void __launch_bounds__(BIN_THREADS)
    deal_terms(const __grid_constant__ BagOperands in, const __grid_constant__ BagBins bins) {
  const u32 warp = blockIdx.x * WARPS + threadIdx.x / 32;
  wait_for_prior_kernel();
  release_next_kernel();
  if (warp / SLICES < in.num_bags) deal(in, bins, warp / SLICES, warp % SLICES * 32 * COLUMNS);
}
