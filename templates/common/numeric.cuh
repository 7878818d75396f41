// Between a tensor's element type and the type that it accumulates in.
#pragma once

#include "common/types.cuh"
#include "ptx/scalar.cuh"

__device__ __forceinline__ f32 widen(f16 value) { return f16_to_f32(value.bits); }
__device__ __forceinline__ f32 widen(bf16 value) { return __uint_as_float(u32{value.bits} << 16); }
__device__ __forceinline__ f32 widen(f32 value) { return value; }
__device__ __forceinline__ f64 widen(f64 value) { return value; }

// Two values rounded to nearest even, `low` in the low half.
template <class T>
__device__ __forceinline__ u32 narrow_pair(f32 low, f32 high) {
  static_assert(sizeof(T) == 2);
  if constexpr (is_same<T, f16>) {
    return f32_pair_to_f16(low, high);
  } else {
    return f32_pair_to_bf16(low, high);
  }
}

template <class T>
__device__ __forceinline__ Vector<f32, 2> widen_pair(u32 pair) {
  static_assert(sizeof(T) == 2);
  if constexpr (is_same<T, bf16>) {
    Vector<f32, 2> wide;
    bf16_pair_to_f32(pair, wide.at[0], wide.at[1]);
    return wide;
  } else {
    return {{widen(T{static_cast<u16>(pair)}), widen(T{static_cast<u16>(pair >> 16)})}};
  }
}

// Rounds to nearest even.
template <class T>
__device__ __forceinline__ T narrow(Accumulator<T> value) {
  if constexpr (sizeof(T) == 2) {
    return T{static_cast<u16>(narrow_pair<T>(value, 0.0f))};
  } else {
    return value;
  }
}

// Reads N neighbouring elements in one access; `from` is aligned as `Vector<T, N>`.
template <int N, class T>
__device__ __forceinline__ Vector<Accumulator<T>, N> load_widened(const T* from) {
  Vector<Accumulator<T>, N> wide;
  if constexpr (sizeof(T) == 2 && N % 2 == 0) {
    const auto pairs = *reinterpret_cast<const Vector<u32, N / 2>*>(from);
#pragma unroll
    for (int i = 0; i < N; ++i) wide.at[i] = widen_pair<T>(pairs.at[i / 2]).at[i % 2];
  } else {
    const auto raw = *reinterpret_cast<const Vector<T, N>*>(from);
#pragma unroll
    for (int i = 0; i < N; ++i) wide.at[i] = widen(raw.at[i]);
  }
  return wide;
}

// Rounds and writes N neighbouring elements in one access; `to` is aligned as `Vector<T, N>`.
template <int N, class T>
__device__ __forceinline__ void store_narrowed(T* to, const Vector<Accumulator<T>, N>& wide) {
  if constexpr (sizeof(T) == 2 && N % 2 == 0) {
    Vector<u32, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) pairs.at[i] = narrow_pair<T>(wide.at[2 * i], wide.at[2 * i + 1]);
    *reinterpret_cast<Vector<u32, N / 2>*>(to) = pairs;
  } else {
    Vector<T, N> raw;
#pragma unroll
    for (int i = 0; i < N; ++i) raw.at[i] = narrow<T>(wide.at[i]);
    *reinterpret_cast<Vector<T, N>*>(to) = raw;
  }
}
