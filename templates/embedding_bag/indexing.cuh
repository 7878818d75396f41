// What an embedding bag's indices and offsets mean, forward and backward. It takes no constants.
#pragma once

#include "common/types.cuh"
#include "embedding_bag/operands.cuh"

// N columns stay packed while they are in flight, so that they take the fewest registers.
template <class T, int N>
using Packed = Choose<sizeof(T) == 2 && N % 2 == 0, Vector<u32, (N + 1) / 2>, Vector<T, N>>;

template <class Element>
__device__ __forceinline__ Element* element(const BagTensor& tensor, i64 at, int column = 0) {
  return static_cast<Element*>(tensor.data) + column * tensor.column_stride + at * tensor.stride;
}

// An element of the indices, of their weights, or of the weights' gradient.
template <class Element>
__device__ __forceinline__ Element* at_position(const BagOperands& /*in*/, const BagTensor& tensor,
                                                i64 position) {
  return element<Element>(tensor, position);
}

// The row that an index names, or -1 if it is skipped.
__device__ __forceinline__ i64 row_of(const BagOperands& in, i64 index) {
  return static_cast<u64>(index) < static_cast<u64>(in.num_embeddings) && index != in.padding_row ? index
                                                                                                  : -1;
}

// Where a bag begins, and the one before it ends.
template <class Offset>
__device__ __forceinline__ i64 clamped_offset(const BagOperands& in, i64 bag) {
  const i64 offset = bag < in.offset_count ? *element<const Offset>(in.offsets, bag) : in.total_indices;
  return smaller(larger<i64>(offset, 0), in.total_indices);
}

// Ends a batch of loads. Without it, the compiler moves each down to its use, and only one is in flight.
__device__ __forceinline__ void keep_loads_above(u32 lanes = ~0u) { __syncwarp(lanes); }
