// Exchanges among the four lanes that share a row of a matrix product's results.
#pragma once

#include "common/numeric.cuh"

// `acc` is this lane's pair of columns in the first of four groups of eight columns, which lie four sums
// apart. Returns all eight columns of group `lane % 4`, rounded. The whole warp calls it.
template <class Half>
__device__ __forceinline__ Vector<u32, 4> gather_group(const f32* acc) {
  Vector<u32, 4> words;
#pragma unroll
  for (int i = 0; i < 4; ++i) words.at[i] = narrow_pair<Half>(acc[4 * i], acc[4 * i + 1]);
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool is_upper = threadIdx.x & bit;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if (low & bit) continue;
      const u32 theirs = __shfl_xor_sync(0xffffffff, is_upper ? words.at[low] : words.at[low + bit], bit);
      words.at[low] = is_upper ? theirs : words.at[low];
      words.at[low + bit] = is_upper ? words.at[low + bit] : theirs;
    }
  }
  return words;
}
