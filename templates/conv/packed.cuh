// Neighbouring elements as they were loaded. Widening them apart from a conditional load lets a thread start
// all its loads before it waits for one.
#pragma once

#include "common/numeric.cuh"

template <int N, class Element = T>
using Packed = Choose<sizeof(Element) == 2 && N % 2 == 0, Vector<u32, N / 2>, Vector<Element, N>>;

template <int N, class Element>
__device__ __forceinline__ Packed<N, Element> load_packed(const Element* from) {
  return *reinterpret_cast<const Packed<N, Element>*>(from);
}

template <int N, class Element = T>
__device__ __forceinline__ Vector<Accumulator<Element>, N> widen_packed(const Packed<N, Element>& packed) {
  return load_widened<N>(reinterpret_cast<const Element*>(&packed));
}
