// How direct_tiled shares out its work: tiles among blocks, and a tile among threads.
#pragma once

#include "conv/geometry.cuh"
#include "ptx/block.cuh"

constexpr int REDUCTION = TAPS * GROUP_IN;
constexpr int STEPS = ceil_div(REDUCTION, BLOCK_K);
constexpr int SLICE_K = BLOCK_K / SLICES;
constexpr int CHANNEL_TILES = ceil_div(GROUP_OUT, BLOCK_N);

constexpr int CHANNEL_SETS = BLOCK_N / THREAD_N;
constexpr int COLUMN_SETS = BLOCK_OW / THREAD_OW;
constexpr int SLICE_THREADS = CHANNEL_SETS * COLUMN_SETS;
constexpr int THREADS = SLICES * SLICE_THREADS;

// Elements in 16 bytes of shared memory.
constexpr int QUAD = 16 / sizeof(Acc);
// A thread's columns are SPANS runs of SPAN, so that neighbouring threads read neighbouring vectors.
constexpr int SPAN = smaller(THREAD_OW, QUAD);
constexpr int SPANS = THREAD_OW / SPAN;
constexpr int SPAN_PITCH = COLUMN_SETS * SPAN;

static_assert(BLOCK_N % THREAD_N == 0 && BLOCK_OW % THREAD_OW == 0 && BLOCK_K % SLICES == 0);
static_assert((THREAD_N & (THREAD_N - 1)) == 0 && (THREAD_OW & (THREAD_OW - 1)) == 0);
static_assert(SPLIT_K == 1 || SPLIT_K <= STEPS);

using Accumulators = Acc[THREAD_N][THREAD_OW];

// Where the stages start, and later the parts.
__device__ __forceinline__ Acc* shared_sums() { return reinterpret_cast<Acc*>(dynamic_shared()); }

template <int N>
__device__ __forceinline__ Vector<Acc, N>& vector_at(Acc* shared) {
  return *reinterpret_cast<Vector<Acc, N>*>(shared);
}
template <int N>
__device__ __forceinline__ Vector<Acc, N> vector_at(const Acc* shared) {
  return *reinterpret_cast<const Vector<Acc, N>*>(shared);
}

// This block's tile.
struct Block {
  static constexpr u32 PER_COLUMN_TILE = u32{SPLIT_K} * CHANNEL_TILES * GROUPS;

  int rank = blockIdx.x % SPLIT_K;
  int first_in_group = blockIdx.x / SPLIT_K % CHANNEL_TILES * BLOCK_N;
  int group = blockIdx.x / SPLIT_K / CHANNEL_TILES % GROUPS;
  u64 first_pixel =
      (u64{blockIdx.y} * (gridDim.x / PER_COLUMN_TILE) + blockIdx.x / PER_COLUMN_TILE) * BLOCK_OW;

  __device__ int first_channel() const { return group * GROUP_OUT + first_in_group; }
  __device__ bool has_channel(int n) const {
    return GROUP_OUT % BLOCK_N == 0 || first_in_group + n < GROUP_OUT;
  }
};

// Which sums this thread adds.
struct ThreadTile {
  int slice = SLICES == 1 ? 0 : threadIdx.x / SLICE_THREADS;
  int channel_set, column_set;

  __device__ __forceinline__ ThreadTile() {
    const u32 index = threadIdx.x % SLICE_THREADS;
    if constexpr (CHANNEL_SETS % 2 == 0 && COLUMN_SETS % 2 == 0) {
      // Four lanes make a square: a wide shared load takes half the cycles where pairs of them read the same.
      constexpr u32 SQUARES = larger(COLUMN_SETS / 2, 1);
      column_set = index / 4 % SQUARES * 2 + index % 2;
      channel_set = index / 4 / SQUARES * 2 + index / 2 % 2;
    } else {
      column_set = index % COLUMN_SETS;
      channel_set = index / COLUMN_SETS;
    }
  }

  __device__ int column(int span) const { return span * SPAN_PITCH + column_set * SPAN; }
};

// Maps a grid of ROWS x COLUMNS items to the block's threads, at most WIDTH of them side by side. A thread's
// items are a fixed distance apart, so their addresses differ by constants.
template <int ROWS, int COLUMNS, int WIDTH = THREADS>
struct ThreadMap {
  static constexpr int ACROSS = smaller(smaller(WIDTH, COLUMNS), THREADS);
  static constexpr int DOWN = THREADS / ACROSS;
  static constexpr int ROW_TURNS = ceil_div(ROWS, DOWN);
  static constexpr int COLUMN_TURNS = ceil_div(COLUMNS, ACROSS);

  static __device__ int row(int turn) { return (DOWN == 1 ? 0 : threadIdx.x / ACROSS) + turn * DOWN; }
  static __device__ int column(int turn) { return threadIdx.x % ACROSS + turn * ACROSS; }
  static __device__ bool has_row(int turn) { return (turn + 1) * DOWN <= ROWS || row(turn) < ROWS; }
  static __device__ bool has_column(int turn) {
    return (THREADS % ACROSS == 0 || threadIdx.x < DOWN * ACROSS) &&
           ((turn + 1) * ACROSS <= COLUMNS || column(turn) < COLUMNS);
  }
};
