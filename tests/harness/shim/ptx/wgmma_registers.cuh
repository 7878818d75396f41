// The host's version of templates/ptx/wgmma_registers.cuh.
#pragma once

#include "ptx/wgmma.cuh"

template <class T, int N>
void wgmma(f32 (&d)[N / 2], Vector<u32, 4> a, u64 b, u32 add) {
  static_assert(N % 8 == 0 && N >= 8 && N <= 256);
  kstamp::emulator::wgmma(wgmma_operand<T>, N, d, 0, b, add != 0, a.at);
}
