// Arithmetic under a predicate. Written in C++, a run of these becomes a branch, which no load is lifted
// over.
#pragma once

#include "common/types.cuh"

__device__ __forceinline__ void add_product_if(bool condition, f32& sum, f32 a, f32 b) {
  asm("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p fma.rn.f32 %0, %1, %2, %0; }"
      : "+f"(sum)
      : "f"(a), "f"(b), "r"(u32{condition}));
}

__device__ __forceinline__ void add_product_if(bool condition, f64& sum, f64 a, f64 b) {
  asm("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p fma.rn.f64 %0, %1, %2, %0; }"
      : "+d"(sum)
      : "d"(a), "d"(b), "r"(u32{condition}));
}
