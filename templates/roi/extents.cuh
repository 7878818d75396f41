// The height and width of the features, as a kernel's parameter.
//
// Constants: HEIGHT and WIDTH, each -1 where only the call knows it.
#pragma once

#include "common/types.cuh"

struct Extents {
  int passed_height;
  int passed_width;

  __device__ __forceinline__ int height() const { return HEIGHT < 0 ? passed_height : HEIGHT; }
  __device__ __forceinline__ int width() const { return WIDTH < 0 ? passed_width : WIDTH; }
};
