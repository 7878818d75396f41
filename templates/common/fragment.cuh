// Neighbouring elements of a tensor, kept in registers as they were loaded.
#pragma once

#include "common/numeric.cuh"

// N elements that move in aligned accesses of WIDTH. 16-bit ones stay in pairs, which halves their registers.
template <class T, int N, int WIDTH = N>
struct Fragment {
  static constexpr bool PAIRED = sizeof(T) == 2 && WIDTH > 1;
  using Piece = Choose<PAIRED, Vector<u32, (WIDTH + 1) / 2>, Vector<T, WIDTH>>;

  Piece pieces[N / WIDTH];

  static __device__ __forceinline__ Fragment filled(T value) {
    Fragment all{};
#pragma unroll
    for (int i = 0; i < N; ++i) all.set(i, value);
    return all;
  }

  // Rounded to nearest even.
  template <class A>
  static __device__ __forceinline__ Fragment narrowed(const A (&values)[N]) {
    Fragment all;
#pragma unroll
    for (int i = 0; i < N; i += PAIRED ? 2 : 1) {
      if constexpr (PAIRED) {
        all.pieces[i / WIDTH].at[i % WIDTH / 2] =
            narrow_pair<T>(static_cast<f32>(values[i]), static_cast<f32>(values[i + 1]));
      } else {
        all.set(i, narrow<T>(static_cast<Accumulator<T>>(values[i])));
      }
    }
    return all;
  }

  __device__ __forceinline__ T get(int i) const {
    if constexpr (PAIRED) {
      return T{static_cast<u16>(pieces[i / WIDTH].at[i % WIDTH / 2] >> i % 2 * 16)};
    } else {
      return pieces[i / WIDTH].at[i % WIDTH];
    }
  }

  __device__ __forceinline__ void set(int i, T value) {
    if constexpr (PAIRED) {
      u32& pair = pieces[i / WIDTH].at[i % WIDTH / 2];
      pair = i % 2 == 0 ? (pair & 0xffff0000u) | value.bits : (pair & 0xffffu) | u32{value.bits} << 16;
    } else {
      pieces[i / WIDTH].at[i % WIDTH] = value;
    }
  }

  // Reads the first `count` elements, and leaves the others as they are. They lie `stride` apart, which is 1
  // unless WIDTH is.
  template <class Offset = int>
  __device__ __forceinline__ void load(const T* from, int count = N, Offset stride = 1) {
#pragma unroll
    for (int first = 0; first < N; first += WIDTH) {
      if (first + WIDTH <= count) {
        pieces[first / WIDTH] = *reinterpret_cast<const Piece*>(from + first * stride);
      } else {
#pragma unroll
        for (int i = first; i < first + WIDTH - 1; ++i) {
          if (i < count) set(i, from[i]);
        }
      }
    }
  }

  // Writes the first `count` elements, in as few accesses as can be.
  template <class Offset = int>
  __device__ __forceinline__ void store(T* to, int count = N, Offset stride = 1) const {
#pragma unroll
    for (int first = 0; first < N; first += WIDTH) {
      if (first + WIDTH <= count) {
        *reinterpret_cast<Piece*>(to + first * stride) = pieces[first / WIDTH];
      } else if constexpr (WIDTH > 1) {
        Fragment<T, WIDTH / 2> half{};
#pragma unroll
        for (int start = first; start < first + WIDTH; start += WIDTH / 2) {
#pragma unroll
          for (int i = 0; i < WIDTH / 2; ++i) half.set(i, get(start + i));
          half.store(to + start, count - start);
        }
      }
    }
  }
};
