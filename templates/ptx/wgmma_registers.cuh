// A header of its own, since each product's list of widths takes 15 ms to compile.
#pragma once

#include "ptx/wgmma.cuh"

// clang-format off
#define KSTAMP_FROM_REGISTERS(WIDTH, A, B) KSTAMP_EACH_TYPE(WIDTH, "{%3, %4, %5, %6}", ", " B)

// With the left operand in registers: each warp's 16 rows as `a` of ptx/mma.cuh.
template <class T, int N>
__device__ __forceinline__ void wgmma(f32 (&d)[N / 2], Vector<u32, 4> r, u64 b, u32 add) {
  constexpr bool TRANSPOSE_A = false, TRANSPOSE_B = false;
  u64 a = 0;
  KSTAMP_EACH_WIDTH(KSTAMP_FROM_REGISTERS)
}
// clang-format on
