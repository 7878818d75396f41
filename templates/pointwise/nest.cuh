// Loads and stores at a position of a stamped loop nest (ops/pointwise/nest.hpp).
//
// Constants: those of pointwise/element.cuh, and
//   RANK, EXTENTS     the nest's axes, outermost first. Axis 0 comes with the launch, as a multiple of its
//   entry INPUTS, OUTPUT    the tensors, each a `View` VECTOR            neighbours along the innermost axis
//   that one thread computes together WIDE              whether indices need 64 bits MAPPED, LEAVING   a bit
//   for each axis along which the input is read through an index map, and for each
//                     whose map leaves the input
//   STEPS, OFFSETS, DIVISORS, SOURCE_EXTENTS    those maps
//   BORDER, FILL_BITS
#pragma once

#include "common/fragment.cuh"
#include "pointwise/element.cuh"
#include "pointwise/params.cuh"
#include "ptx/opaque.cuh"

using Index = Choose<WIDE, i64, int>;
using Unsigned = Choose<WIDE, u64, u32>;

constexpr int INNER = RANK - 1;

struct Position {
  Index at[RANK];
};

__device__ __forceinline__ Index extent_of(const PointwiseParams& params, int axis) {
  return static_cast<Index>(axis == 0 ? params.outer_extent : EXTENTS::at(axis));
}

// How many of N neighbours along AXIS lie in the output. The first does, and is at a multiple of N.
template <int AXIS, int N>
__device__ __forceinline__ int count_from(const PointwiseParams& params, const Position& first) {
  constexpr int LAST = EXTENTS::at(AXIS) % N;
  if constexpr (LAST == 0) {
    return N;
  } else if constexpr (AXIS == 0) {
    return static_cast<int>(smaller<Index>(extent_of(params, 0) - first.at[0], N));
  } else {
    // One of two constants, so that the accesses of any other count are not compiled.
    return EXTENTS::at(AXIS) < N || first.at[AXIS] + N > EXTENTS::at(AXIS) ? LAST : N;
  }
}

// The input's index for an output index along a mapped axis; -1 in a constant border.
__device__ __forceinline__ Index source_index(int axis, Index index) {
  const Index scaled = index * static_cast<Index>(STEPS::at(axis)) + static_cast<Index>(OFFSETS::at(axis));
  const auto divisor = static_cast<Index>(DIVISORS::at(axis));
  if ((LEAVING >> axis & 1) == 0) return static_cast<Unsigned>(scaled) / static_cast<Unsigned>(divisor);
  return within(floor_div(scaled, divisor), static_cast<Index>(SOURCE_EXTENTS::at(axis)), BORDER);
}

__device__ __forceinline__ bool is_in_border(int axis, Index source) {
  return BORDER == CONSTANT && (LEAVING >> axis & 1) != 0 && source < 0;
}

template <class Tensor, int N>
using FragmentOf = Fragment<typename Tensor::Type, N, smaller(Tensor::WIDTH, N)>;

// N neighbours of an input along its own axis. Nothing is read unless `valid`.
template <class Tensor, int N>
__device__ __forceinline__ FragmentOf<Tensor, N> load(const PointwiseParams& params, const Position& first,
                                                      bool valid) {
  using Type = typename Tensor::Type;
  constexpr int AXIS = Tensor::AXIS;
  constexpr int MAPS = Tensor::INDEX == 0 ? MAPPED : 0;
  constexpr auto STRIDE = static_cast<Index>(Tensor::Strides::at(AXIS));

  Index offset = 0;
#pragma unroll
  for (int axis = 0; axis < RANK; ++axis) {
    Index index = first.at[axis];
    if ((MAPS >> axis & 1) != 0) {
      index = axis == AXIS ? 0 : source_index(axis, index);
      valid &= !is_in_border(axis, index);
    }
    offset += index * static_cast<Index>(Tensor::Strides::at(axis));
  }
  const Type* from = static_cast<const Type*>(params.inputs[Tensor::INDEX]) + offset;
  const int count = count_from<AXIS, N>(params, first);

  FragmentOf<Tensor, N> loaded{};
  if constexpr ((MAPS & LEAVING) != 0) loaded = loaded.filled(fill_as<Type>(__longlong_as_double(FILL_BITS)));
  if constexpr ((MAPS >> AXIS & 1) != 0) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Index source = source_index(AXIS, first.at[AXIS] + i);
      if (valid && i < count && !is_in_border(AXIS, source)) loaded.set(i, from[source * STRIDE]);
    }
  } else if (valid) {
    // A broadcast's loads are all alike, so they become one.
    loaded.load(from, STRIDE == 0 ? N : count, STRIDE);
  }
  return loaded;
}

// Computes and writes VECTOR neighbours along the innermost axis, from the fragments of every input.
template <class Input, class... Operands>
__device__ __forceinline__ void finish(const PointwiseParams& params, const Position& first,
                                       const Input& input, const Operands&... operands) {
  FragmentOf<OUTPUT, VECTOR> results{};
  if constexpr (IS_EMPTY_EPILOGUE && is_same<decltype(input.get(0)), OUTPUT::Type>) {
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) results.set(i, input.get(i));
  } else {
    ACCUMULATOR values[VECTOR];
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) values[i] = evaluate<OUTPUT::Type>(input.get(i), operands.get(i)...);
    results = results.narrowed(values);
  }

  Index offset = 0;
#pragma unroll
  for (int axis = 0; axis < RANK; ++axis)
    offset += first.at[axis] * static_cast<Index>(OUTPUT::Strides::at(axis));
  OUTPUT::Type* to = static_cast<OUTPUT::Type*>(params.output) + offset;
  results.store(OUTPUT::WIDTH > 1 ? opaque_global(to) : to, count_from<INNER, VECTOR>(params, first),
                static_cast<Index>(OUTPUT::Strides::at(INNER)));
}
