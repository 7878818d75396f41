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

// A block's THREADS fill COUNT elements of shared memory, N at a time: element i from `source(i)`, and with
// zeros from `present` on.
template <int N, int COUNT, int THREADS, class Source>
__device__ __forceinline__ void copy_run_to_shared(u8* to, int present, const Source& source) {
  if constexpr (HAS_ASYNC_COPY && N * sizeof(T) >= 4) {
#pragma unroll 4
    for (int i = threadIdx.x * N; i < COUNT; i += THREADS * N)
      copy_async<N * sizeof(T)>(to + i * sizeof(T), source(i), i < present);
  } else {
    // The compiler would start no load before an earlier store.
    constexpr int BATCH = smaller(ceil_div(COUNT, THREADS * N), N == 1 ? 18 : 4);
#pragma unroll 1
    for (int first = threadIdx.x * N; first < COUNT; first += BATCH * THREADS * N) {
      Bits<N> held[BATCH] = {};
#pragma unroll
      for (int turn = 0; turn < BATCH; ++turn) {
        const int i = first + turn * THREADS * N;
        if (i < present) held[turn] = *reinterpret_cast<const Bits<N>*>(source(i));
      }
#pragma unroll
      for (int turn = 0; turn < BATCH; ++turn) {
        const int i = first + turn * THREADS * N;
        if (i < COUNT) *reinterpret_cast<Bits<N>*>(to + i * sizeof(T)) = held[turn];
      }
    }
  }
}
