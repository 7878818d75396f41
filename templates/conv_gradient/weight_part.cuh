// A block's part of a weight gradient's reduction, and where its sums go. Blocks count the weight's TILES
// first, so that those which run together read the same pixels.
//
// Constants: TILES; PARTS, the most that a call has; and those of conv/geometry.cuh.
#pragma once

#include "conv_gradient/weight_store.cuh"

// N neighbouring elements as one access leaves them in registers, and as `load_widened` reads them.
template <int N>
using Raw = Choose<sizeof(T) == 2 && N % 2 == 0, Vector<u32, ceil_div(N, 2)>, Vector<T, N>>;

template <int N>
__device__ __forceinline__ Raw<N> raw_or_zeros(const void* from, bool valid) {
  Raw<N> raw{};
  if (valid) raw = *static_cast<const Raw<N>*>(from);
  return raw;
}

struct Part {
  u32 tile = blockIdx.x % TILES;
  u32 index = blockIdx.x / TILES;
  i64 first;  // The part's first unit of work.
  i64 count;
  Acc* acc;
  T* gradient;

  // Every part has `each` units, and the first `longer` parts one more.
  __device__ __forceinline__ Part(const Conv& conv, Acc* parts, i64 each, u32 longer)
      : first(index * each + smaller(index, longer)),
        count(each + (index < longer)),
        acc(parts + index * WEIGHT_COUNT),
        gradient(const_cast<T*>(conv.weight())) {}

  // N neighbouring channels of a group, from a multiple of N. N divides GROUP_IN.
  template <int N>
  __device__ __forceinline__ void store(int out_channel, int tap, int channel,
                                        const Vector<Acc, N>& values) const {
    if constexpr (PARTS > 1) {
      Acc* to = acc + (tap * GROUP_IN + channel) + i64{out_channel} * (TAPS * GROUP_IN);
      *reinterpret_cast<Vector<Acc, N>*>(to) = values;
    } else {
      T* to = gradient + weight_offset(out_channel, tap_at(tap), channel);
      if constexpr (WEIGHTS_JOIN<N>) {
        store_narrowed<N>(to, values);
      } else {
#pragma unroll
        for (int i = 0; i < N; ++i) to[i * WEIGHT::C] = narrow<T>(values.at[i]);
      }
    }
  }
};
