// Adds the parts of a split weight gradient in a fixed order. SHARERS threads take WIDTH neighbouring
// elements, and each of them up to TURNS parts.
//
// Constants: those above, THREADS, and those of conv/geometry.cuh.
#include <conv/vocabulary.cuh>

#include "conv_gradient/weight_store.cuh"
#include "ptx/block.cuh"

using Accumulators = Vector<Acc, WIDTH>;
constexpr int COLUMNS = THREADS / SHARERS;
constexpr u64 VECTORS = WEIGHT_COUNT / WIDTH;
constexpr int BATCH = smaller(TURNS, 8);

__device__ __forceinline__ void add_to(Accumulators& acc, const Accumulators& more) {
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) acc.at[i] += more.at[i];
}

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_sum_of_parts(const Accumulators* parts, T* gradient, int part_count) {
  const u64 vector = u64{blockIdx.x} * COLUMNS + threadIdx.x % COLUMNS;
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
  if constexpr (SHARERS > 1) {
    Accumulators* shared = reinterpret_cast<Accumulators*>(dynamic_shared()) + threadIdx.x;
    *shared = acc;
    __syncthreads();
    if (sharer > 0) return;
#pragma unroll
    for (int other = 1; other < SHARERS; ++other) add_to(acc, shared[other * COLUMNS]);
  }
  if (vector < VECTORS) store_weights<WIDTH>(gradient, vector * WIDTH, acc);
}
