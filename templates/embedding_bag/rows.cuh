// Reading and writing an embedding bag's tensors. A row is cut into pieces of VECTOR columns, and a thread
// moves one piece at a time.
//
// Constants: the types T and Index; DIM; VECTOR, OUTPUT_VECTOR and ARGMAX_VECTOR, the columns in one access
// to the table and the two outputs; TRAPS, whether an index out of range is an error; and those of
// reduction.cuh.
#pragma once

#include "embedding_bag/indexing.cuh"
#include "embedding_bag/reduction.cuh"
#include "ptx/assertion.cuh"

static_assert(DIM % VECTOR == 0 && VECTOR % OUTPUT_VECTOR == 0 && VECTOR % ARGMAX_VECTOR == 0);
constexpr int PIECES = DIM / VECTOR;

using Piece = Packed<T, VECTOR>;

// A piece of the table's row 0. Only a table of contiguous rows is read in vectors.
__device__ __forceinline__ const T* first_row_piece(const BagOperands& in, u32 piece) {
  return static_cast<const T*>(in.table.data) + piece * (VECTOR > 1 ? VECTOR : in.table.column_stride);
}

__device__ __forceinline__ Values unpack(const Piece& piece) {
  return load_widened<VECTOR>(reinterpret_cast<const T*>(&piece));
}

// Where a block leaves its partial in the workspace, when `splits` blocks share a bag.
__device__ __forceinline__ i64 split_slot(i64 bag, int split, int splits, int piece) {
  return (bag * splits + split) * PIECES + piece;
}

template <class Reduced>
__device__ __forceinline__ void store_piece(const BagOperands& in, i64 bag, int piece,
                                            const Reduced& reduced) {
#pragma unroll
  for (int at = 0; at < VECTOR; at += OUTPUT_VECTOR) {
    Vector<Wide, OUTPUT_VECTOR> results;
#pragma unroll
    for (int i = 0; i < OUTPUT_VECTOR; ++i) results.at[i] = reduced.result(at + i);
    store_narrowed(element<T>(in.output, bag, piece * VECTOR + at), results);
  }
  if constexpr (is_same<Reduced, ArgMax>) {
#pragma unroll
    for (int at = 0; at < VECTOR; at += ARGMAX_VECTOR) {
      Vector<Index, ARGMAX_VECTOR> winners;
#pragma unroll
      for (int i = 0; i < ARGMAX_VECTOR; ++i) winners.at[i] = reduced.winner(at + i);
      *reinterpret_cast<decltype(winners)*>(element<Index>(in.argmax, bag, piece * VECTOR + at)) = winners;
    }
  }
}

__device__ __forceinline__ void check_index(const BagOperands& in, i64 index) {
  if (TRAPS && static_cast<u64>(index) >= static_cast<u64>(in.num_embeddings))
    fail_assertion("embedding_bag: an index is out of range for the table");
}
