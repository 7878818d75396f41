// A hash, for the random values and checksums of trials.
#pragma once

#include "common/types.cuh"

// SplitMix64's finaliser.
__device__ inline u64 mix(u64 bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
  return bits ^ bits >> 31;
}
