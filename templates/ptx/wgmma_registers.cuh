// The product of ptx/wgmma.cuh with its left operand in registers, for every element type.
#pragma once

#include "ptx/wgmma.cuh"

// clang-format off
#define KSTAMP_HALVES_FROM_REGISTERS(WIDTH, A, B)                                                            \
  if constexpr (N == WIDTH && is_same<T, f16>) KSTAMP_PRODUCT(WIDTH, "k16.f32.f16.f16", "{%3, %4, %5, %6}", ", " B); \
  if constexpr (N == WIDTH && is_same<T, bf16>) KSTAMP_PRODUCT(WIDTH, "k16.f32.bf16.bf16", "{%3, %4, %5, %6}", ", " B);

// `r` is each warp's 16 rows, as `a` of ptx/mma.cuh.
template <class T, int N>
__device__ __forceinline__ void wgmma_from_registers(f32 (&d)[N / 2], Vector<u32, 4> r, u64 b, u32 add) {
  if constexpr (is_same<T, f32>) {
    wgmma<T, N>(d, r, b, add);
  } else {
    constexpr bool TRANSPOSE_A = false, TRANSPOSE_B = false;
    u64 a = 0;
    KSTAMP_EACH_WIDTH(KSTAMP_HALVES_FROM_REGISTERS)
  }
}
// clang-format on
