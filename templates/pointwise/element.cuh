// One element of a pointwise kernel: which input element it reads, and its value.
//
// Constants: ACCUMULATOR, the type of the arithmetic; EPILOGUE (plan/expression.hpp); IS_EMPTY_EPILOGUE.
#pragma once

#include "common/numeric.cuh"

// As kstamp::Border.
enum Border { CONSTANT, EDGE, REFLECT, WRAP };

template <class Index>
__device__ __forceinline__ Index floor_div(Index value, Index divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}

// The index within `extent` that stands for `index`, which may lie outside; -1 for a constant border.
template <class Index>
__device__ __forceinline__ Index within(Index index, Index extent, int border) {
  if (border == CONSTANT) return index < 0 || index >= extent ? -1 : index;
  if (border == EDGE || extent == 1) return larger<Index>(smaller<Index>(index, extent - 1), 0);
  const Index period = border == WRAP ? extent : 2 * (extent - 1);
  const Index phase = index - floor_div(index, period) * period;
  return phase < extent ? phase : period - phase;
}

// A constant border's value, in the input's type.
template <class T>
__device__ __forceinline__ T fill_as(f64 fill) {
  if constexpr (sizeof(T) == 2) {
    return narrow<T>(static_cast<f32>(fill));
  } else {
    return static_cast<T>(fill);
  }
}

template <class T>
__device__ __forceinline__ ACCUMULATOR to_accumulator(T value) {
  if constexpr (sizeof(T) == 2) {
    return widen(value);
  } else {
    return static_cast<ACCUMULATOR>(value);
  }
}

// The epilogue of an input element and its operands, before it is rounded to `Output`.
template <class Output, class... Types>
__device__ __forceinline__ ACCUMULATOR evaluate(Types... values) {
  return EPILOGUE::apply<ACCUMULATOR, sizeof(Output) == 2>(to_accumulator(values)...);
}
