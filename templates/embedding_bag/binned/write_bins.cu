// Writes the table's gradient in the order of its rows, as a fill would. A block adds up one bin's terms in
// shared memory, and stores all of the bin's rows.
//
// Constants: those of bins.cuh.
#include <common/types.cuh>

#include "embedding_bag/binned/bins.cuh"

constexpr int BIN_PIECES = ROWS * PIECES;

extern "C" __global__ void __launch_bounds__(BIN_THREADS)
    write_bins(const __grid_constant__ BagTensor gradient, const __grid_constant__ BagBins bins,
               i64 num_embeddings) {
  Piece* pieces = reinterpret_cast<Piece*>(dynamic_shared());
  const u32 bin = bins.early + blockIdx.x;
  wait_for_prior_kernel();
  release_next_kernel();

  const u32 count = bins.counts[bin];
#pragma unroll 8
  for (int first = 0; first < BIN_PIECES; first += BIN_THREADS) {
    if (BIN_PIECES % BIN_THREADS == 0 || first + threadIdx.x < BIN_PIECES) pieces[first + threadIdx.x] = {};
  }
  __syncthreads();

#pragma unroll 1
  for (u32 at = threadIdx.x; at < smaller(count, bins.capacity); at += BIN_THREADS) {
    const Term term = terms_of(bins, bin)[at];
    atomicAdd(reinterpret_cast<T*>(pieces) + term.place, term.value);
  }
  __syncthreads();

  const i64 first_row = i64{bin} * ROWS;
  const u32 end = static_cast<u32>(smaller<i64>(num_embeddings - first_row, ROWS)) * PIECES;
#pragma unroll 8
  for (int first = 0; first < BIN_PIECES; first += BIN_THREADS) {
    const u32 at = first + threadIdx.x;
    if (at < end) store_piece(gradient, first_row, at, pieces[at]);
  }
}
