// Rounding a weight gradient's sums and writing them to any view. Constants: those of conv/geometry.cuh.
#pragma once

#include "common/numeric.cuh"
#include "conv/geometry.cuh"

constexpr i64 WEIGHT_COUNT = i64{OUT_CHANNELS} * TAPS * GROUP_IN;

// Whether N neighbours of `[out channel][tap][channel]`, from a multiple of N, are one aligned access.
template <int N>
constexpr bool WEIGHTS_JOIN = GROUP_IN % N == 0 && WEIGHT::VECTOR >= N;

// N neighbouring elements of `[out channel][tap][channel]`, from `index`, which is a multiple of N.
template <int N>
__device__ __forceinline__ void store_weights(T* gradient, u64 index, const Vector<Acc, N>& acc) {
  using Index = Choose<(WEIGHT_COUNT >> 31 == 0), u32, u64>;
  const auto place = [&](Index at) {
    return gradient + weight_offset(at / GROUP_IN / TAPS, tap_at(at / GROUP_IN % TAPS), at % GROUP_IN);
  };
  if constexpr (WEIGHTS_JOIN<N>) {
    store_narrowed<N>(place(index), acc);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) *place(index + i) = narrow<T>(acc.at[i]);
  }
}
