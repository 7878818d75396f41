// A position in a ring of pipeline stages, with the parity that its barriers are waited for.
#pragma once

#include "common/types.cuh"

template <int STAGES>
struct Ring {
  u32 stage = 0;
  u32 phase = 0;  // Modulo 2.

  __device__ __forceinline__ void advance() {
    if (++stage == STAGES) {
      stage = 0;
      phase ^= 1;
    }
  }

  __device__ __forceinline__ void skip(u32 steps) {
    stage += steps;
    phase = (phase + stage / STAGES) & 1;
    stage %= STAGES;
  }
};
