// Which outputs of a strided convolution read an input position, and through which taps.
//
// A data gradient's template includes this first, with <...>. Its constants are ALONG_D/H/W, each a
// `TapPhases`, and those of conv/geometry.cuh with input and output exchanged: there, the input is
// `grad_output`, and the output `grad_input`. The weight and the filter's steps are the forward's.
#pragma once

#include "conv/vocabulary.cuh"

// For each j below `count`, output `at - j * READER_STEP` reads the position through tap `tap + j *
// TAP_STEP`, if there is such an output.
struct Readers {
  int at, tap, count;
};

// INVERSE times READER_STEP is 1, modulo TAP_STEP.
template <int KERNEL, int STRIDE, int PAD, int DILATION, int TAP_STEP_, int INVERSE>
struct TapPhases {
  static constexpr int TAP_STEP = TAP_STEP_;
  static constexpr int COMMON = STRIDE / TAP_STEP;
  static constexpr int READER_STEP = DILATION / COMMON;
  // The phases that have a tap, and the most that one has.
  static constexpr int COUNT = smaller(KERNEL, TAP_STEP);
  static constexpr int MOST_TAPS = (KERNEL - 1) / TAP_STEP + 1;
  static constexpr bool IS_RAGGED = KERNEL % COUNT != 0;

  static __device__ Readers readers_of(int position) {
    using Product = Choose<(TAP_STEP > 65535), u64, u32>;
    const u32 padded = position + PAD;
    const int tap = static_cast<int>(Product{padded / COMMON % TAP_STEP} * INVERSE % TAP_STEP);
    if (padded % COMMON != 0 || tap >= KERNEL) return {0, 0, 0};
    return {(static_cast<int>(padded) - tap * DILATION) / STRIDE, tap,
            IS_RAGGED && tap >= KERNEL % COUNT ? MOST_TAPS - 1 : MOST_TAPS};
  }
};
