// The host's version of templates/ptx/wgmma_registers.cuh.
#pragma once

#include "ptx/wgmma.cuh"

template <class T, int N>
void wgmma_from_registers(f32 (&d)[N / 2], Vector<u32, 4> a, u64 b, u32 add) {
  static_assert(N % 16 == 0 && N >= 16 && N <= 256);
  using kstamp::emulator::Operand;
  constexpr Operand operand = is_same<T, f32>    ? Operand::tf32
                              : is_same<T, bf16> ? Operand::bf16
                                                 : Operand::f16;
  kstamp::emulator::wgmma(operand, N, d, 0, b, add != 0, a.at);
}
