// Copies results from a dense channels-last tensor, whose pixels are filled up to whole 16 bytes, to an
// output whose pixels are neighbours. It is `copy_tile` the other way round.
//
// Constants: those of conv/geometry.cuh, and COPY, a `CopyShape`.
#include <conv/tile_copy.cuh>
#include <conv/vocabulary.cuh>

#include "conv/geometry.cuh"

constexpr int WIDTH = COPY::WIDTH, ACROSS = COPY::ACROSS, ALONG = COPY::ALONG;
constexpr u32 VECTORS = ceil_div(OUT_CHANNELS, WIDTH);
constexpr u32 COLUMNS = ceil_div(VECTORS, ACROSS);

using Channels = Words<16>;
using Run = Words<COPY::RUN * sizeof(OUTPUT_T)>;

extern "C" __global__ void __launch_bounds__(COPY_THREADS)
    conv_unpack(const __grid_constant__ ConvParams params, const Channels* packed) {
  const Conv conv{params};
  // Backwards, since the L2 cache holds the end of what the kernel before wrote.
  const u32 block = gridDim.x - 1 - blockIdx.x;
  const u32 first_pixel = block / COLUMNS * (ALONG * COPY::TURNS);
  const u32 first_vector = block % COLUMNS * ACROSS;
  const u32 pixels = conv.pixels();
  const bool takes_part = ACROSS * ALONG == COPY_THREADS || threadIdx.x < ACROSS * ALONG;
  Channels* const tile = reinterpret_cast<Channels*>(dynamic_shared());
  wait_for_prior_kernel();
  release_next_kernel();

  // Past the last pixel or channel, the last is read again.
  Channels vectors[COPY::TURNS];
#pragma unroll
  for (int turn = 0; turn < COPY::TURNS; ++turn) {
    const i64 pixel = smaller(first_pixel + turn * ALONG + threadIdx.x / ACROSS, pixels - 1);
    vectors[turn] = packed[pixel * VECTORS + smaller(first_vector + threadIdx.x % ACROSS, VECTORS - 1)];
  }
  if constexpr (COPY::TRANSPOSES) {
#pragma unroll
    for (int turn = 0; turn < COPY::TURNS && takes_part; ++turn)
      tile[COPY::slot_of_pixel(turn * ALONG + threadIdx.x / ACROSS, threadIdx.x % ACROSS)] = vectors[turn];
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < COPY::TURNS && takes_part; ++turn)
      vectors[turn] = tile[COPY::slot(threadIdx.x % ALONG, turn, threadIdx.x / ALONG)];
  }

  const int channel = (first_vector + threadIdx.x / ALONG) * WIDTH;
#pragma unroll
  for (int turn = 0; turn < COPY::TURNS && takes_part; turn += COPY::RUN) {
    const u32 pixel = first_pixel + COPY::pixel(threadIdx.x % ALONG, turn);
    if (pixel >= pixels) break;
    OUTPUT_T* const to = conv.output() + conv.offsets(conv.pixel(pixel)).output;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) {
      Run run{};
#pragma unroll
      for (int j = 0; j < COPY::RUN; ++j) insert_element<sizeof(OUTPUT_T)>(run, j, vectors[turn + j], i);
      if (channel + i < OUT_CHANNELS)
        *opaque_global(reinterpret_cast<Run*>(to + (channel + i) * conv.output_channel_stride())) = run;
    }
  }
}
