// Finds and writes the elements of a `TensorView`.
#pragma once

#include "check/values.cuh"
#include "check/view.cuh"

__device__ inline i64 offset_of(const TensorView& view, i64 index) {
  i64 offset = 0;
  for (int axis = view.rank - 1; axis > 0; --axis) {
    offset += index % view.shape[axis] * view.strides[axis];
    index /= view.shape[axis];
  }
  return offset + index * view.strides[0];
}

__device__ inline void write_value(void* data, DType dtype, i64 at, f64 value) {
  switch (dtype) {
  case DType::f16: static_cast<f16*>(data)[at] = narrow<f16>(static_cast<f32>(value)); break;
  case DType::bf16: static_cast<bf16*>(data)[at] = narrow<bf16>(static_cast<f32>(value)); break;
  case DType::f32: static_cast<f32*>(data)[at] = static_cast<f32>(value); break;
  case DType::f64: static_cast<f64*>(data)[at] = value; break;
  case DType::i32: static_cast<i32*>(data)[at] = static_cast<i32>(floor(value)); break;
  case DType::i64: static_cast<i64*>(data)[at] = static_cast<i64>(floor(value)); break;
  }
}
