// Stores that the L2 cache should hold on to.
#pragma once

#include "common/types.cuh"

// Before sm_80 this is a plain store.
template <int WORDS>
__device__ __forceinline__ void store_to_keep(Vector<u32, WORDS>* to, Vector<u32, WORDS> words) {
  static_assert(WORDS == 2 || WORDS == 4);
#if __CUDA_ARCH__ >= 800
  u64 policy;
  asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
#pragma unroll
  for (int i = 0; i < WORDS; i += 2) {
    asm volatile("st.global.L2::cache_hint.v2.b32 [%0], {%1, %2}, %3;" ::"l"(to->at + i), "r"(words.at[i]),
                 "r"(words.at[i + 1]), "l"(policy)
                 : "memory");
  }
#else
  *to = words;
#endif
}
