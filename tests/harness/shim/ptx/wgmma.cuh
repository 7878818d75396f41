// The host's version of templates/ptx/wgmma.cuh.
#pragma once

#include "common/types.cuh"

inline void wgmma_fence() { kstamp::emulator::wgmma_fence(); }
inline void wgmma_commit() { kstamp::emulator::wgmma_commit(); }

template <int PENDING>
void wgmma_wait() {
  kstamp::emulator::wgmma_wait(PENDING);
}

template <int COUNT>
void wgmma_pin(f32 (&)[COUNT]) {}

template <int COUNT>
void wgmma_define(f32 (&)[COUNT]) {}

template <class T>
inline constexpr auto wgmma_operand = is_same<T, f32>    ? kstamp::emulator::Operand::tf32
                                      : is_same<T, bf16> ? kstamp::emulator::Operand::bf16
                                                         : kstamp::emulator::Operand::f16;

template <class T, int N, bool TRANSPOSE_A = false, bool TRANSPOSE_B = false>
void wgmma(f32 (&d)[N / 2], u64 a, u64 b, u32 add) {
  static_assert(N % 8 == 0 && N >= 8 && N <= 256 && (sizeof(T) == 2 || (!TRANSPOSE_A && !TRANSPOSE_B)));
  using kstamp::emulator::transposed_operand;
  kstamp::emulator::wgmma(wgmma_operand<T>, N, d, a | (TRANSPOSE_A ? transposed_operand : 0),
                          b | (TRANSPOSE_B ? transposed_operand : 0), add != 0);
}
