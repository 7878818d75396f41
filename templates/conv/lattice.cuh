// The inputs that a run of outputs reads along one axis. Constants: those of conv/geometry.cuh.
#pragma once

#include "common/types.cuh"

__device__ constexpr int common_divisor(int a, int b) { return b == 0 ? a : common_divisor(b, a % b); }

// One spatial axis with its dilation taken out. A strip takes every PHASES-th output, and those read only
// every DILATION-th input: on that lattice the filter is undilated, and moves by STEP.
template <int K, int STRIDE, int DILATION>
struct Lattice {
  static constexpr int PHASES = DILATION / common_divisor(STRIDE, DILATION);
  static constexpr int STEP = STRIDE * PHASES / DILATION;
  // The inputs that an output reads and the one before it does not.
  static constexpr int FRESH = smaller(STEP, K);

  // How many inputs so many outputs read, and how far the index-th of them lies from the first.
  static __device__ constexpr int inputs(int outputs) { return (outputs - 1) * FRESH + K; }
  static __device__ constexpr int distance(int index) {
    return (STEP == FRESH ? index : index / FRESH * STEP + index % FRESH) * DILATION;
  }
};

using Rows = Lattice<KH, STRIDE_H, DILATION_H>;
using Columns = Lattice<KW, STRIDE_W, DILATION_W>;
