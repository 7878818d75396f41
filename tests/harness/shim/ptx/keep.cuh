// The host's version of templates/ptx/keep.cuh.
#pragma once

#include "common/types.cuh"

template <int WORDS>
void store_to_keep(Vector<u32, WORDS>* to, Vector<u32, WORDS> words) {
  memcpy(to, &words, sizeof words);
}
