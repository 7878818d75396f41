// Adds the parts of a split weight gradient in a fixed order. SHARERS threads take WIDTH neighbouring
// elements, and each of them up to TURNS parts.
//
// With REORDERS the gradient is a dense `[out channel][channel][tap]`. A block then takes every tap of some
// channels, which are one run of the gradient, and puts them in order in shared memory.
//
// Constants: those above, THREADS, and those of conv/geometry.cuh.
#include <conv/vocabulary.cuh>

#include "conv_gradient/weight_store.cuh"
#include "ptx/block.cuh"

using Accumulators = Vector<Acc, WIDTH>;
constexpr int COLUMNS = THREADS / SHARERS;
constexpr u64 VECTORS = WEIGHT_COUNT / WIDTH;
constexpr u32 ACROSS = larger(COLUMNS / TAPS, 1);
constexpr u32 TAP_VECTORS = larger(GROUP_IN / WIDTH, 1);
constexpr int BATCH = smaller(TURNS, 8);

__device__ __forceinline__ void add_to(Accumulators& acc, const Accumulators& more) {
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) acc.at[i] += more.at[i];
}

// The vector of a part that a thread adds; VECTORS or more for none.
__device__ __forceinline__ u64 source_vector(u32 column) {
  if constexpr (!REORDERS) return u64{blockIdx.x} * COLUMNS + column;
  using Index = Choose<(WEIGHT_COUNT >> 31 == 0), u32, u64>;
  const Index run = Index{blockIdx.x} * ACROSS + column % ACROSS;
  return u64{run / TAP_VECTORS} * (TAPS * TAP_VECTORS) + column / ACROSS * TAP_VECTORS + run % TAP_VECTORS;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_sum_of_parts(const Accumulators* parts, T* gradient, int part_count) {
  const u32 column = threadIdx.x % COLUMNS;
  const u64 vector = source_vector(column);
  const int sharer = threadIdx.x / COLUMNS;
  wait_for_prior_kernel();
  release_next_kernel();

  Accumulators acc{};
#pragma unroll 1
  for (int first = 0; first < TURNS; first += BATCH) {
    Accumulators loaded[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const int part = (first + i) * SHARERS + sharer;
      loaded[i] = part < part_count && vector < VECTORS ? parts[part * VECTORS + vector] : Accumulators{};
    }
#pragma unroll
    for (int i = 0; i < BATCH; ++i) add_to(acc, loaded[i]);
  }
  if constexpr (SHARERS > 1 || REORDERS) {
    Accumulators* const shared = reinterpret_cast<Accumulators*>(dynamic_shared());
    if constexpr (REORDERS) {
      Acc* const first = reinterpret_cast<Acc*>(shared + sharer * COLUMNS);
#pragma unroll
      for (int i = 0; i < WIDTH; ++i)
        first[(column % ACROSS * WIDTH + i) * TAPS + column / ACROSS] = acc.at[i];
    } else {
      shared[threadIdx.x] = acc;
    }
    __syncthreads();
    if (sharer > 0) return;
    if constexpr (REORDERS) acc = shared[column];
#pragma unroll
    for (int other = 1; other < SHARERS; ++other) add_to(acc, shared[other * COLUMNS + column]);
  }
  const u64 result = u64{blockIdx.x} * COLUMNS + column;
  if (result >= VECTORS) return;
  if constexpr (REORDERS) {
    store_narrowed<WIDTH>(gradient + result * WIDTH, acc);
  } else {
    store_weights<WIDTH>(gradient, result * WIDTH, acc);
  }
}
