// How the sorted entries become rows of the table's gradient. A block takes a chunk of them, and one slice of
// LANES pieces of their columns. A row that crosses a chunk's end leaves partial sums in the workspace.
//
// Constants: that of scratch.cuh; T; DIM; VECTOR, the columns in a piece; THREADS; LANES, the threads in a
// group; SPAN, a group's entries.
#pragma once

#include "common/numeric.cuh"
#include "common/store_once.cuh"
#include "embedding_bag/backward/scratch.cuh"

using Wide = Accumulator<T>;
using Values = Vector<Wide, VECTOR>;

static_assert(DIM % VECTOR == 0 && LANES <= THREADS);
constexpr int PIECES = DIM / VECTOR;
constexpr int SLICES = ceil_div(PIECES, LANES);
constexpr int GROUPS = THREADS / LANES;
constexpr int CHUNK = GROUPS * SPAN;

// A thread's place in the block that takes one slice of one chunk.
struct Seat {
  i64 chunk;
  int group;
  int lane;
  int piece;
  bool has_piece;
};

__device__ __forceinline__ Seat seat_in(u32 block) {
  const int group = threadIdx.x / LANES;
  const int lane = threadIdx.x % LANES;
  const int piece = block % SLICES * LANES + lane;
  return {block / SLICES, group, lane, piece, group < GROUPS && piece < PIECES};
}

// A chunk's head is its part of a row that began before it. Its tail begins a row that goes on after it.
enum End { HEAD, TAIL };

__device__ __forceinline__ Values& partial(const Scratch& scratch, i64 chunk, End end, int piece) {
  return static_cast<Values*>(scratch.partials)[(2 * chunk + end) * PIECES + piece];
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
