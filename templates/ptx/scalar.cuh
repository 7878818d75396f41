// Conversions and single-instruction math.
#pragma once

#include "common/types.cuh"

__device__ __forceinline__ f32 f16_to_f32(u16 bits) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// In assembly, because the optimiser takes these for free, and would repeat them in every loop and branch
// that uses a value.
__device__ __forceinline__ void bf16_pair_to_f32(u32 pair, f32& low, f32& high) {
  asm("shl.b32 %0, %1, 16;" : "=f"(low) : "r"(pair));
  asm("and.b32 %0, %1, 0xffff0000;" : "=f"(high) : "r"(pair));
}

// The two conversions below round to nearest even, and put `low` in the low half.
__device__ __forceinline__ u32 f32_pair_to_f16(f32 low, f32 high) {
  u32 pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
  asm("{ .reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
      : "=r"(pair)
      : "f"(low), "f"(high));
#endif
  return pair;
}

__device__ __forceinline__ u32 f32_pair_to_bf16(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
#else
  const auto round = [](f32 value) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
  };
  return round(low) | round(high) << 16;
#endif
}

// The products of two pairs of f16 or bf16, each rounded once to nearest even. bf16 needs sm_90.
template <class T>
__device__ __forceinline__ u32 multiply_pairs(u32 a, u32 b) {
  u32 products;
  if constexpr (is_same<T, f16>) {
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(products) : "r"(a), "r"(b));
  } else {
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(products) : "r"(a), "r"(b));
  }
  return products;
}

// To the nearest TF32 value, ties away from zero. Needs sm_80.
__device__ __forceinline__ u32 round_to_tf32(f32 value) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

// Within 2 ulp; results below 2^-126 become zero.
__device__ __forceinline__ f32 approximate_exp2(f32 x) {
  f32 y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// Within 1 ulp; results below 2^-126 become zero.
__device__ __forceinline__ f32 approximate_reciprocal(f32 x) {
  f32 y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// The larger of x and a number `bound`; NaN stays NaN.
__device__ __forceinline__ f32 at_least(f32 x, f32 bound) {
#if __CUDA_ARCH__ >= 800
  f32 y;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(x), "f"(bound));
  return y;
#else
  return x < bound ? bound : x;
#endif
}
