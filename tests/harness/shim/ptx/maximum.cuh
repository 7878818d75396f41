// The host's version of templates/ptx/maximum.cuh.
#pragma once

#include "common/numeric.cuh"

inline f32 maximum(f32 a, f32 b) { return a > b || a != a ? a : b; }

template <class T>
u32 maximum_of_pairs(u32 a, u32 b) {
  const Vector<f32, 2> first = widen_pair<T>(a);
  const Vector<f32, 2> second = widen_pair<T>(b);
  return narrow_pair<T>(maximum(first.at[0], second.at[0]), maximum(first.at[1], second.at[1]));
}
