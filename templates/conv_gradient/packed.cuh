// Neighbouring elements as they were loaded. Widening them apart from a conditional load lets a thread start
// all its loads before it waits for one.
#pragma once

#include "common/numeric.cuh"

template <int N>
using Packed = Choose<sizeof(T) == 2 && N % 2 == 0, Vector<u32, N / 2>, Vector<T, N>>;

template <int N>
__device__ __forceinline__ Packed<N> load_packed(const T* from) {
  return *reinterpret_cast<const Packed<N>*>(from);
}

template <int N>
__device__ __forceinline__ Vector<Accumulator<T>, N> widen_packed(const Packed<N>& packed) {
  return load_widened<N>(reinterpret_cast<const T*>(&packed));
}
