// The host's version of templates/ptx/match.cuh.
#pragma once

#include "common/types.cuh"

inline u32 lanes_with_same_bit(u32 key, u32 mask) {
  const bool is_set = (key & mask) != 0;
  const u32 set = __ballot_sync(~0u, is_set);
  return is_set ? set : ~set;
}
