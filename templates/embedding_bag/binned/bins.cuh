// The bins of a maximum's gradient, and their rows.
//
// Constants: T, which is f32 or f64; DIM; VECTOR, the columns in a piece of the table's gradient; ROWS, a
// slab's rows.
#pragma once

#include "common/store_once.cuh"
#include "embedding_bag/binned/layout.cuh"
#include "embedding_bag/indexing.cuh"
#include "ptx/block.cuh"

static_assert(DIM % VECTOR == 0);
constexpr int PIECES = DIM / VECTOR;
constexpr int SPILL_WORDS = ceil_div(DIM, 32);

using Piece = Vector<T, VECTOR>;

struct alignas(2 * sizeof(T)) Term {
  T value;
  u32 place;  // In its bin's rows, laid end to end.
};

__device__ __forceinline__ Term* terms_of(const BagBins& bins, u32 bin) {
  return static_cast<Term*>(bins.terms) + u64{bin} * bins.capacity;
}

__device__ __forceinline__ u32 bin_of(const BagBins& bins, u32 row) { return row / ROWS >> bins.slab_bits; }
