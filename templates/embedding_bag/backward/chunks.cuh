// How the sorted entries become rows of the table's gradient. A block takes a chunk of them, and one slice of
// LANES pieces of their columns. A row that crosses a chunk's end leaves partial sums in the workspace.
//
// Constants: those of scratch.cuh; T; DIM, which is 0 where the tables' widths differ; VECTOR, the columns in
// a piece; THREADS; LANES, the threads in a group; SPAN, a group's entries.
#pragma once

#include "common/numeric.cuh"
#include "common/store_once.cuh"
#include "embedding_bag/backward/scratch.cuh"

using Wide = Accumulator<T>;
using Values = Vector<Wide, VECTOR>;

static_assert(DIM % VECTOR == 0 && LANES <= THREADS);
constexpr int GROUPS = THREADS / LANES;
constexpr int CHUNK = GROUPS * SPAN;

__device__ __forceinline__ u32 pieces_of(const Operands& in) {
  return static_cast<u32>(width_of<DIM>(in)) / VECTOR;
}
__device__ __forceinline__ u32 slices_of(const Operands& in) { return ceil_div(pieces_of(in), LANES); }

// A thread's place in the block that takes one slice of one chunk.
struct Seat {
  i64 chunk;
  int group;
  int lane;
  int piece;
  int pieces;  // In a row.
  bool has_piece;
};

__device__ __forceinline__ Seat seat_in(const Operands& in, u32 block) {
  const int pieces = pieces_of(in);
  const int group = threadIdx.x / LANES;
  const int lane = threadIdx.x % LANES;
  const int piece = block % slices_of(in) * LANES + lane;
  return {block / slices_of(in), group, lane, piece, pieces, group < GROUPS && piece < pieces};
}

// A chunk's head is its part of a row that began before it. Its tail begins a row that goes on after it.
enum End { HEAD, TAIL };

__device__ __forceinline__ Values& partial(const Scratch& scratch, i64 chunk, End end, const Seat& seat) {
  return static_cast<Values*>(scratch.partials)[(2 * chunk + end) * seat.pieces + seat.piece];
}

// The row of a sorted entry; before the first and after the last, `num_embeddings`.
__device__ __forceinline__ Count sorted_row(const BagOperands& in, const Scratch& scratch, i64 at) {
  return at >= 0 && at < in.total_indices ? scratch.entry(at).row : static_cast<Count>(in.num_embeddings);
}

__device__ __forceinline__ void add_to(Values& sum, const Values& more) {
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) sum.at[i] += more.at[i];
}

// The gradient streams through the L2 cache, and so leaves there the output's gradient, which is read again.
__device__ __forceinline__ void store_piece(const BagTensor& gradient, i64 row, u32 piece,
                                            const Values& values) {
  Packed<T, VECTOR> packed;
  store_narrowed(reinterpret_cast<T*>(&packed), values);
  T* to = static_cast<T*>(gradient.data) + row * gradient.stride +
          piece * (VECTOR > 1 ? VECTOR : gradient.column_stride);
  store_once(reinterpret_cast<Packed<T, VECTOR>*>(to), packed);
}
