// From global to shared memory, on any GPU. Constants: T.
#pragma once

#include "ptx/async_copy.cuh"

constexpr bool HAS_ASYNC_COPY = __CUDA_ARCH__ >= 800;

// N elements that move as one access, in whole registers.
template <int N, class Element = T>
using Bits =
    Choose<(sizeof(Element) > 2), Vector<Element, N>, Choose<N == 1, u16, Vector<u32, ceil_div(N, 2)>>>;

// N elements, or zeros, to shared memory; asynchronously where the GPU and the size allow.
template <int N>
__device__ __forceinline__ void copy_to_shared(u8* to, const T* from, bool valid) {
  constexpr int BYTES = N * sizeof(T);
  if constexpr (HAS_ASYNC_COPY && BYTES >= 4) {
    copy_async<BYTES>(to, from, valid);
  } else {
    Bits<N> bits{};
    if (valid) bits = *reinterpret_cast<const Bits<N>*>(from);
    *reinterpret_cast<Bits<N>*>(to) = bits;
  }
}
