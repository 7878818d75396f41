// How the reference kernels read bags.
#pragma once

#include "check/values.cuh"
#include "embedding_bag/operands.cuh"

// As kstamp::BagMode.
enum class Mode { sum, mean, max };

struct Types {
  DType values;
  DType index;
  DType offset;
};

__device__ inline i64 read_integer(const void* data, DType dtype, i64 at) {
  return dtype == DType::i32 ? static_cast<const i32*>(data)[at] : static_cast<const i64*>(data)[at];
}

// A bag's positions in `indices`; `end` may be less than `begin`.
struct Extent {
  i64 begin;
  i64 end;
};

// The bags of one table. A tensor that the problem does not take is null.
struct Bags {
  BagOperands in;
  Types types;
  Mode mode;
  i64 dim;
  i64 length;        // Of every bag, or 0 if there are offsets.
  i64 first_column;  // In the output.

  __device__ Extent extent_of(i64 bag) const {
    if (length > 0) return {bag * length, (bag + 1) * length};
    const auto offset = [&](i64 at) {
      return read_integer(in.offsets.data, types.offset, at * in.offsets.stride);
    };
    const i64 begin = offset(bag);
    const i64 end = bag + 1 == in.offset_count ? in.total_indices : offset(bag + 1);
    return {begin < 0 ? 0 : begin, end > in.total_indices ? in.total_indices : end};
  }

  __device__ i64 place_of(const BagTensor& tensor, i64 position) const {
    if (length <= 1) return position * tensor.stride;
    return position / length * tensor.stride + position % length * tensor.column_stride;
  }
  __device__ i64 row_at(i64 position) const {
    return read_integer(in.indices.data, types.index, place_of(in.indices, position));
  }
  __device__ f64 weight_at(i64 position) const {
    if (in.weights.data == nullptr) return 1;
    return read_value(in.weights.data, types.values, place_of(in.weights, position));
  }
  __device__ f64 read(const BagTensor& matrix, i64 row, i64 column) const {
    return read_value(matrix.data, types.values, row * matrix.stride + column * matrix.column_stride);
  }
  __device__ bool is_skipped(i64 row) const {
    return row < 0 || row >= in.num_embeddings || row == in.padding_row;
  }

  // The accumulator's, and the reference's own.
  __device__ f64 roundoff() const {
    return unit_roundoff(types.values == DType::f64 ? DType::f64 : DType::f32) + unit_roundoff(DType::f64);
  }
};

__device__ inline Bags bags_of(const BagOperands& in, i64 dim, Types types, Mode mode) {
  return {in, types, mode, dim, in.offsets.data == nullptr ? 1 : 0, 0};
}

__device__ inline Bags bags_of(const TableList& list, int table, Types types, Mode mode) {
  const ListedTable& own = list.tables[table];
  BagOperands in{};
  in.table = {own.table.data, own.table.stride, own.table.column_stride};
  in.indices = {own.indices.data, own.indices.stride, own.indices.column_stride};
  in.offsets = {own.offsets, own.offset_stride, 0};
  in.weights = {own.weights.data, own.weights.stride, own.weights.column_stride};
  in.output = list.output;
  in.num_embeddings = own.num_embeddings;
  in.num_bags = list.num_bags;
  in.total_indices = own.total_indices;
  in.offset_count = list.offset_count;
  in.padding_row = own.padding_row;
  return {in, types, mode, own.dim, own.bag_length, own.first_column};
}
