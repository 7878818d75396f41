// How conv/gemm_mma.cu divides its work among blocks and warps.
#pragma once

#include "conv/geometry.cuh"
#include "ptx/scalar.cuh"

constexpr int THREADS = 32 * WARPS;
constexpr int WARP_M = BLOCK_M / (WARPS / WARPS_N);
constexpr int WARP_N = BLOCK_N / WARPS_N;
// A stage has a row for each of the block's pixels, then one for each of its channels. A row is made of
// pieces of 16 bytes, which a thread moves, and slices of 32, which a product takes.
constexpr int ROW_BYTES = BLOCK_K * sizeof(T);
constexpr int PIECES = ROW_BYTES / 16;
constexpr int SLICES = ROW_BYTES / 32;
constexpr int STAGE_ROWS = BLOCK_M + BLOCK_N;

static_assert(WARP_M % 16 == 0 && WARP_M * WARP_N * WARPS == BLOCK_M * BLOCK_N);
static_assert(WARP_N == 16 || WARP_N == 32 || WARP_N == 64);
static_assert(STAGES >= 2 && (sizeof(T) == 2 || TF32));

// The part of the output that this block and this warp compute.
struct Share {
  static constexpr u32 GROUP_TILES = ceil_div(GROUP_OUT, BLOCK_N);
  static constexpr u32 CHANNEL_TILES = GROUPS * GROUP_TILES;

  u32 pixels;  // Output pixels of the whole call.
  u32 first_pixel = blockIdx.x / CHANNEL_TILES * BLOCK_M;
  int group = blockIdx.x % CHANNEL_TILES / GROUP_TILES;
  int first_in_group = blockIdx.x % GROUP_TILES * BLOCK_N;
  u32 warp_row = threadIdx.x / 32 / WARPS_N * WARP_M;
  u32 warp_column = threadIdx.x / 32 % WARPS_N * WARP_N;

  __device__ explicit Share(const Conv& conv) : pixels(conv.pixels()) {}

  __device__ int channel(int column) const { return group * GROUP_OUT + first_in_group + column; }
  __device__ bool has_column(int column) const {
    return GROUP_OUT % BLOCK_N == 0 || first_in_group + column < GROUP_OUT;
  }
};

// WIDTH neighbouring elements as one access leaves them in registers. Nothing waits for the access until
// they are taken apart.
template <int WIDTH>
using Bits =
    Choose<WIDTH * sizeof(T) == 2, Vector<u16, 1>, Vector<u32, larger<int>(WIDTH * sizeof(T) / 4, 1)>>;

template <int WIDTH>
__device__ __forceinline__ Bits<WIDTH> bits_or_zeros(const void* from, bool valid) {
  Bits<WIDTH> bits{};
  if (valid) bits = *static_cast<const Bits<WIDTH>*>(from);
  return bits;
}

template <int COUNT>
__device__ __forceinline__ void round_words(u32 (&words)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) words[i] = round_to_tf32(__uint_as_float(words[i]));
}
