// How a block finds its table among many, and reads it as the kernels of one table do. It takes no constants.
#pragma once

#include "embedding_bag/indexing.cuh"

struct TableOperands : BagOperands {
  u32 bag_length;
  int dim;
};

// A block's place in its table's run.
struct BlockPlace {
  int table;
  u32 first;
  u32 block;
  u32 blocks;
};

__device__ __forceinline__ BlockPlace find_place(const u32 (&ends)[MAX_TABLES]) {
  static_assert((MAX_TABLES & (MAX_TABLES - 1)) == 0);
  int table = 0;
#pragma unroll
  for (int step = MAX_TABLES / 2; step > 0; step /= 2)
    table += ends[table + step - 1] <= blockIdx.x ? step : 0;
  const u32 first = table == 0 ? 0 : ends[table - 1];
  return {table, first, blockIdx.x - first, ends[table] - first};
}

__device__ __forceinline__ BagTensor widened(const TableTensor& tensor) {
  return {tensor.data, tensor.stride, tensor.column_stride};
}

template <class T>
__device__ __forceinline__ TableOperands operands_of(const TableList& list, int table) {
  const ListedTable& own = list.tables[table];
  const BagTensor output{element<T>(list.output, 0, own.first_column), list.output.stride,
                         list.output.column_stride};
  return {{widened(own.table),
           widened(own.indices),
           {own.offsets, own.offset_stride, 0},
           widened(own.weights),
           output,
           {},
           own.num_embeddings,
           list.num_bags,
           own.total_indices,
           list.offset_count,
           own.padding_row},
          static_cast<u32>(own.bag_length),
          own.dim};
}

template <class Offset>
__device__ __forceinline__ i64 clamped_offset(const TableOperands& in, i64 bag) {
  if (in.bag_length > 0) return static_cast<u32>(bag) * in.bag_length;
  return clamped_offset<Offset>(static_cast<const BagOperands&>(in), bag);
}

template <class Element>
__device__ __forceinline__ Element* at_position(const TableOperands& in, const BagTensor& tensor,
                                                i64 position) {
  const u32 at = static_cast<u32>(position);
  if (in.bag_length == 0) return element<Element>(tensor, at);
  return element<Element>(tensor, at / in.bag_length, at % in.bag_length);
}

// A table's columns. STAMPED is that of all tables, or 0 where they differ.
template <int STAMPED>
__device__ __forceinline__ int width_of(const TableOperands& in) {
  return STAMPED > 0 ? STAMPED : in.dim;
}
template <int STAMPED>
__device__ __forceinline__ int width_of(const BagOperands& /*in*/) {
  return STAMPED;
}
