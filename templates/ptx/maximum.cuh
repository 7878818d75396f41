// Maxima that are NaN if either value is. These need sm_80.
#pragma once

#include "common/types.cuh"

__device__ __forceinline__ f32 maximum(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Of each half of two pairs of f16 or bf16.
template <class T>
__device__ __forceinline__ u32 maximum_of_pairs(u32 a, u32 b) {
  if constexpr (is_same<T, f16>) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}
