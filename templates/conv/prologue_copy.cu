// Copies an image to a dense channels-last one, through the epilogue. That is the prologue of the convolution
// that reads the copy. A thread takes WIDTH channels of THREAD_PIXELS pixels.
//
// Constants: those of conv/geometry.cuh; THREADS, THREAD_PIXELS, WIDTH; ACROSS, the threads of a block that
// share a pixel.
#include <conv/vocabulary.cuh>

#include "conv/epilogue.cuh"
#include "ptx/block.cuh"

constexpr int DOWN = THREADS / ACROSS;
constexpr u32 CHANNEL_BLOCKS = ceil_div(OUT_CHANNELS, ACROSS* WIDTH);
constexpr int LOAD_WIDTH = ACCESS_WIDTH<INPUT, WIDTH>;

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_prologue_copy(const __grid_constant__ ConvParams params) {
  const Conv conv{params};
  const int channel = (blockIdx.x % CHANNEL_BLOCKS * ACROSS + threadIdx.x % ACROSS) * WIDTH;
  const i64 first =
      static_cast<i64>(blockIdx.x / CHANNEL_BLOCKS) * DOWN * THREAD_PIXELS + threadIdx.x / ACROSS;
  wait_for_prior_kernel();
  release_next_kernel();
  if (channel >= OUT_CHANNELS) return;

  Pixel pixels[THREAD_PIXELS];
  Acc values[THREAD_PIXELS][WIDTH];
#pragma unroll
  for (int i = 0; i < THREAD_PIXELS; ++i) {
    const u64 index = smaller(first + i * DOWN, conv.pixels() - 1);
    pixels[i] = conv.pixels() >> 32 == 0 ? conv.pixel(static_cast<u32>(index)) : conv.pixel(index);
#pragma unroll
    for (int c = 0; c < WIDTH; c += LOAD_WIDTH) {
      const int own = smaller(channel + c, OUT_CHANNELS - LOAD_WIDTH);
      const auto loaded = load_widened<LOAD_WIDTH>(conv.input() + conv.input_offset(pixels[i]) +
                                                   own * conv.input_channel_stride());
#pragma unroll
      for (int j = 0; j < LOAD_WIDTH; ++j) values[i][c + j] = loaded.at[j];
    }
  }
  ChannelValues per_channel[WIDTH];
#pragma unroll
  for (int c = 0; c < WIDTH; ++c) per_channel[c] = load_channel_values(conv, channel + c);
#pragma unroll
  for (int i = 0; i < THREAD_PIXELS; ++i) {
    if (first + i * DOWN < conv.pixels())
      store_channels<WIDTH>(conv, conv.offsets(pixels[i]), channel, values[i], per_channel);
  }
}
