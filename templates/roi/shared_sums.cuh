// Two ways to add each lane's values to sums in shared memory, where lanes may meet in one sum.
#pragma once

#include "ptx/match.cuh"

// A target that takes nothing.
constexpr int NOWHERE = -1;

// How many lower lanes may have the same target. Comparing only the low bits errs on the safe side.
template <int BITS>
__device__ __forceinline__ int turn_of(int target) {
  u32 rivals = (1u << threadIdx.x % 32) - 1;
  if constexpr (BITS == 32) {
    rivals &= __match_any_sync(~0u, target);
  } else {
    rivals &= __ballot_sync(~0u, target != NOWHERE);
#pragma unroll
    for (int bit = 0; bit < BITS; ++bit) rivals &= lanes_with_same_bit(target, 1u << bit);
  }
  return target == NOWHERE ? NOWHERE : __popc(rivals);
}

// In a fixed order, to sums that no other warp touches. All lanes call this.
template <int BITS, class Sum, int N>
__device__ __forceinline__ void add_in_turns(Sum* sums, const int (&targets)[N], const Sum (&values)[N]) {
  int turns[N];
#pragma unroll
  for (int i = 0; i < N; ++i) turns[i] = turn_of<BITS>(targets[i]);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    int turn = 0;
#pragma unroll 1
    do {
      if (turns[i] == turn) sums[targets[i]] += values[i];
      __syncwarp();
    } while (__any_sync(~0u, turns[i] >= ++turn));
  }
}

__device__ __forceinline__ u32 added(u32 bits, f32 value) {
  return __float_as_uint(__uint_as_float(bits) + value);
}
__device__ __forceinline__ u64 added(u64 bits, f64 value) {
  return __double_as_longlong(__longlong_as_double(bits) + value);
}

// In any order. Shared memory has no atomic addition of floats, so `atomicAdd` is a loop that compares and
// swaps. With more than one of AT_ONCE, the first tries of that many values are in flight together.
template <int AT_ONCE, class Sum, int N>
__device__ __forceinline__ void add_atomically(Sum* sums, const int (&targets)[N], const Sum (&values)[N]) {
  constexpr int GROUP = smaller(AT_ONCE, N);
  static_assert(N % GROUP == 0);
  using Word = Choose<sizeof(Sum) == 4, u32, u64>;
  Word* const words = reinterpret_cast<Word*>(sums);
#pragma unroll
  for (int first = 0; first < N; first += GROUP) {
    bool is_left[N];
    Word seen[N];
#pragma unroll
    for (int i = first; i < first + GROUP; ++i) {
      is_left[i] = targets[i] != NOWHERE;
      seen[i] = GROUP > 1 && is_left[i] ? *static_cast<volatile Word*>(words + targets[i]) : 0;
    }
    if constexpr (GROUP > 1) {
      Word found[N];
#pragma unroll
      for (int i = first; i < first + GROUP; ++i) {
        found[i] = is_left[i] ? atomicCAS(words + targets[i], seen[i], added(seen[i], values[i])) : 0;
      }
#pragma unroll
      for (int i = first; i < first + GROUP; ++i) is_left[i] = found[i] != seen[i];
    }
#pragma unroll
    for (int i = first; i < first + GROUP; ++i) {
      if (is_left[i]) atomicAdd(sums + targets[i], values[i]);
    }
  }
}
