// Copies results from a dense channels-last tensor, whose pixels are filled up to whole 16 bytes, to an
// output whose pixels are neighbours. A block moves PIXELS pixels of VECTORS times 16 bytes through shared
// memory.
//
// Constants: those of conv/geometry.cuh, and the two above.
#include <conv/vocabulary.cuh>

#include "common/store_once.cuh"
#include "conv/geometry.cuh"
#include "ptx/block.cuh"

constexpr int WIDTH = 16 / sizeof(OUTPUT_T);
constexpr int PIXEL_VECTORS = ceil_div(OUT_CHANNELS, WIDTH);
constexpr int CHANNEL_BLOCKS = ceil_div(PIXEL_VECTORS, VECTORS);
constexpr int TURNS = PIXELS / 32;
constexpr int PITCH = VECTORS | 1;  // An odd one spreads a warp's reads over all banks.

using Channels = Vector<OUTPUT_T, WIDTH>;

extern "C" __global__ void __launch_bounds__(32 * VECTORS)
    conv_unpack(const __grid_constant__ ConvParams params, const uint4* packed) {
  const Conv conv{params};
  const u32 first_pixel = blockIdx.x / CHANNEL_BLOCKS * PIXELS;
  const int first_vector = blockIdx.x % CHANNEL_BLOCKS * VECTORS;
  const u32 pixels = conv.pixels();
  uint4* const tile = reinterpret_cast<uint4*>(dynamic_shared());
  wait_for_prior_kernel();
  release_next_kernel();

  // Past the last pixel or channel, the last is read again.
  uint4 loaded[TURNS];
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    const i64 pixel = smaller(first_pixel + 32 * turn + threadIdx.x / VECTORS, pixels - 1);
    loaded[turn] =
        packed[pixel * PIXEL_VECTORS + smaller<int>(first_vector + threadIdx.x % VECTORS, PIXEL_VECTORS - 1)];
  }
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn)
    tile[(32 * turn + threadIdx.x / VECTORS) * PITCH + threadIdx.x % VECTORS] = loaded[turn];
  __syncthreads();

  const int channel = (first_vector + threadIdx.x / 32) * WIDTH;
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    const u32 own = 32 * turn + threadIdx.x % 32;
    if (first_pixel + own >= pixels) break;
    const Channels values = bits_as<Channels>(tile[own * PITCH + threadIdx.x / 32]);
    OUTPUT_T* const to = conv.output() + conv.offsets(conv.pixel(first_pixel + own)).output;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) {
      if (channel + i < OUT_CHANNELS) to[(channel + i) * conv.output_channel_stride()] = values.at[i];
    }
  }
}
