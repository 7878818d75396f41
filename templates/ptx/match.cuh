// Finding the lanes of a warp that have the same key.
#pragma once

#include "common/types.cuh"

// The lanes whose key agrees with this lane's in the one bit of `mask`. All lanes call it. Written in C++, it
// takes twice the instructions.
__device__ __forceinline__ u32 lanes_with_same_bit(u32 key, u32 mask) {
  u32 lanes;
  asm volatile(
      "{\n"
      ".reg .pred set;\n"
      ".reg .b32 bit;\n"
      "and.b32 bit, %1, %2;\n"
      "setp.ne.u32 set, bit, 0;\n"
      "vote.sync.ballot.b32 %0, set, 0xffffffff;\n"
      "@!set not.b32 %0, %0;\n"
      "}"
      : "=r"(lanes)
      : "r"(key), "r"(mask));
  return lanes;
}
