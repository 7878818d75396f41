// How the reference kernels read bags.
#pragma once

#include "check/values.cuh"
#include "embedding_bag/operands.cuh"

// As kstamp::BagMode.
enum class Mode { sum, mean, max };

__device__ inline i64 read_integer(const BagTensor& tensor, DType dtype, i64 at) {
  if (dtype == DType::i32) return static_cast<const i32*>(tensor.data)[at * tensor.stride];
  return static_cast<const i64*>(tensor.data)[at * tensor.stride];
}

__device__ inline bool is_skipped(const BagOperands& in, i64 row) {
  return row < 0 || row >= in.num_embeddings || row == in.padding_row;
}

// A bag's positions in `indices`; `end` may be less than `begin`.
struct Extent {
  i64 begin;
  i64 end;
};

__device__ inline Extent extent_of(const BagOperands& in, DType offset_dtype, i64 bag) {
  if (in.offsets.data == nullptr) return {bag, bag + 1};
  const i64 begin = read_integer(in.offsets, offset_dtype, bag);
  const i64 end =
      bag + 1 == in.offset_count ? in.total_indices : read_integer(in.offsets, offset_dtype, bag + 1);
  return {begin < 0 ? 0 : begin, end > in.total_indices ? in.total_indices : end};
}
