// A header of its own, since each product's list of widths takes 5 ms to compile.
#pragma once

#include "ptx/wgmma.cuh"

// clang-format off
#define KSTAMP_FROM_REGISTERS(WIDTH, KIND_AT, END_AT, ADD, A0, A1, A2, A3, B)                               \
  template <class T>                                                                                        \
  __device__ __forceinline__ void wgmma_from_registers(f32 (&d)[WIDTH / 2], const u32* a, u64 b, u32 add) { \
    KSTAMP_TYPED_PRODUCT(WIDTH, KIND_AT, END_AT, "%" #ADD,                                                  \
                         "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B, ", 0",                           \
                         "r"(add), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                     \
  }
KSTAMP_EACH_WIDTH(KSTAMP_FROM_REGISTERS)
// clang-format on

// With the left operand in registers: each warp's 16 rows as `a` of ptx/mma.cuh.
template <class T, int N>
__device__ __forceinline__ void wgmma(f32 (&d)[N / 2], Vector<u32, 4> r, u64 b, u32 add) {
  static_assert(N % 8 == 0 && N >= 8 && N <= 256);
  wgmma_from_registers<T>(d, r.at, b, add);
}
