// The strides of the features, or of their gradient, as a kernel's parameter.
//
// Constants: INPUT_STRIDE_{N,C,H}, each -1 where it follows the call's extents. INPUT_STRIDE_W never does.
#pragma once

#include "common/types.cuh"

struct InputStrides {
  i64 passed_n;
  i64 passed_c;
  i64 passed_h;

  __device__ __forceinline__ i64 n() const { return INPUT_STRIDE_N < 0 ? passed_n : INPUT_STRIDE_N; }
  __device__ __forceinline__ i64 c() const { return INPUT_STRIDE_C < 0 ? passed_c : INPUT_STRIDE_C; }
  __device__ __forceinline__ i64 h() const { return INPUT_STRIDE_H < 0 ? passed_h : INPUT_STRIDE_H; }
};
