// Writes the table's gradient in the order of its rows, as a fill would. A block adds up one slab's terms in
// shared memory, and stores all of its rows.
//
// Constants: those of bins.cuh.
#include <common/types.cuh>

#include "embedding_bag/binned/bins.cuh"

constexpr int SLAB_PIECES = ROWS * PIECES;
constexpr int BATCH = 4;

extern "C" __global__ void __launch_bounds__(BIN_THREADS)
    write_bins(const __grid_constant__ BagTensor gradient, const __grid_constant__ BagBins bins,
               i64 num_embeddings) {
  Piece* pieces = reinterpret_cast<Piece*>(dynamic_shared());
  const u32 bin = blockIdx.x >> bins.slab_bits;
  const u32 first_place = (blockIdx.x - (bin << bins.slab_bits)) * (ROWS * DIM);
  wait_for_prior_kernel();
  release_next_kernel();

  const u32 count = smaller(bins.counts[bin], bins.capacity);
#pragma unroll 8
  for (int first = 0; first < SLAB_PIECES; first += BIN_THREADS) {
    if (SLAB_PIECES % BIN_THREADS == 0 || first + threadIdx.x < SLAB_PIECES) pieces[first + threadIdx.x] = {};
  }
  __syncthreads();

#pragma unroll 1
  for (u32 first = 0; first < count; first += BATCH * BIN_THREADS) {
    Term terms[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const u32 at = first + i * BIN_THREADS + threadIdx.x;
      terms[i] = at < count ? terms_of(bins, bin)[at] : Term{0, first_place - 1};
    }
    keep_loads_above();
#pragma unroll
    for (const Term& term : terms) {
      const u32 place = term.place - first_place;
      if (place < ROWS * DIM) atomicAdd(reinterpret_cast<T*>(pieces) + place, term.value);
    }
  }
  __syncthreads();

  const i64 first_row = i64{blockIdx.x} * ROWS;
  const u32 end = static_cast<u32>(smaller<i64>(num_embeddings - first_row, ROWS)) * PIECES;
#pragma unroll 8
  for (int first = 0; first < SLAB_PIECES; first += BIN_THREADS) {
    const u32 at = first + threadIdx.x;
    if (at >= end) continue;
    T* row = element<T>(gradient, first_row + at / PIECES);
    store_once(reinterpret_cast<Piece*>(row + at % PIECES * (VECTOR > 1 ? VECTOR : gradient.column_stride)),
               pieces[at]);
  }
}
