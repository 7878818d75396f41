// From each thread's statistics to those of whole columns, always in the same order: by shuffles within a
// warp, through shared memory within a block, and then from block to block.
//
// Constants: those of tile.cuh; WARP_ROWS, the rows of threads that shuffles combine.
#pragma once

#include "reduce/tile.cuh"

// A block's columns have SLOTS statistics, and each SPAN neighbours among those are one group.
constexpr int SLOTS = REPEATS * COLUMNS * STATISTICS;
constexpr int GROUPS = SLOTS / SPAN;
// The table has a line for each WARP_ROWS rows. An odd pitch spreads a slot's entries over the banks.
constexpr int TABLE_LINES = ROWS / WARP_ROWS;
constexpr int TABLE_PITCH = SLOTS | 1;
constexpr int TABLE_ENTRIES = TABLE_LINES * SPAN;

// Shared memory holds each group's total, the table, and in a cluster each block's totals.
__device__ __forceinline__ Statistic* group_totals() {
  return reinterpret_cast<Statistic*>(dynamic_shared());
}
__device__ __forceinline__ Statistic* table() { return group_totals() + GROUPS; }
__device__ __forceinline__ Statistic* cluster_totals() { return table() + TABLE_LINES * TABLE_PITCH; }

__device__ __forceinline__ int slot_of(int column, int repeat, int statistic) {
  return (repeat * COLUMNS + column) * STATISTICS + statistic;
}

// The lanes that share the entries of one group.
__device__ constexpr int team_for(int entries) {
  int team = 1;
  while (team < 32 && team < entries && 2 * team * GROUPS <= THREADS) team *= 2;
  return team;
}

// For each group, merges `load(group, entry)` of all `entries`, which are at most MOST. One thread then calls
// `store(group, total)`.
template <int MOST, class Load, class Store>
__device__ __forceinline__ void merge_entries(int entries, Load load, Store store) {
  constexpr int TEAM = team_for(MOST);
  constexpr int IN_FLIGHT = smaller(ceil_div(MOST, TEAM), 4);
  const int member = threadIdx.x % TEAM;
#pragma unroll 1
  for (int of_warp = threadIdx.x / 32 * (32 / TEAM); of_warp < GROUPS; of_warp += THREADS / TEAM) {
    const int group = of_warp + threadIdx.x % 32 / TEAM;
    Statistic total = Statistic::none();
#pragma unroll 1
    for (int first = 0; first < entries; first += IN_FLIGHT * TEAM) {
      Statistic loaded[IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i) {
        const int entry = first + i * TEAM + member;
        loaded[i] = Statistic::none();
        if (entry < entries && group < GROUPS) loaded[i] = load(group, entry);
      }
#pragma unroll
      for (int i = 1; i < IN_FLIGHT; ++i) loaded[0] = loaded[0].merged(loaded[i]);
      total = MOST <= IN_FLIGHT * TEAM ? loaded[0] : total.merged(loaded[0]);
    }
    if constexpr (TEAM > 1) total = total.across<Lanes<1, TEAM>>();
    if (group < GROUPS && member == 0) store(group, total);
  }
}

__device__ __forceinline__ void combine_in_warp(Statistics& statistics) {
  constexpr int FIRST = ALONG_ROWS ? 1 : COLUMNS;
#pragma unroll
  for (int i = 0; i < (WARP_ROWS > 1 ? REPEATS * STATISTICS : 0); ++i) {
    Statistic& own = statistics.of[i / STATISTICS][i % STATISTICS];
    own = own.across<Lanes<FIRST, FIRST * WARP_ROWS>>();
  }
}

// After `combine_in_warp`: one thread calls `store(group, total)` for each of the block's groups.
template <class At, class Store>
__device__ __forceinline__ void combine_in_block(const At& place, const Statistics& statistics, Store store) {
  if (place.row % WARP_ROWS == 0) {
    Statistic* line = table() + place.row / WARP_ROWS * TABLE_PITCH;
#pragma unroll
    for (int i = 0; i < REPEATS * STATISTICS; ++i)
      line[slot_of(place.column, i / STATISTICS, i % STATISTICS)] =
          statistics.of[i / STATISTICS][i % STATISTICS];
  }
  __syncthreads();
  merge_entries<TABLE_ENTRIES>(
      TABLE_ENTRIES,
      [](int group, int entry) { return table()[entry / SPAN * TABLE_PITCH + group * SPAN + entry % SPAN]; },
      store);
}

struct ShareTotal {
  __device__ __forceinline__ void operator()(int group, Statistic total) const {
    group_totals()[group] = total;
  }
};

// Gives each thread what `ShareTotal` got for its columns.
template <class At>
__device__ __forceinline__ void read_totals(const At& place, Statistics& statistics) {
  __syncthreads();
#pragma unroll
  for (int i = 0; i < REPEATS * STATISTICS; ++i) {
    statistics.of[i / STATISTICS][i % STATISTICS] =
        group_totals()[slot_of(place.column, i / STATISTICS, i % STATISTICS) / SPAN];
  }
}

// The partial statistics of one group of a split reduction: one for each part.
__device__ __forceinline__ Statistic* partials_of(const Params& params, u32 column_block, int group) {
  return static_cast<Statistic*>(params.partials) + (i64{column_block} * GROUPS + group) * params.parts;
}
