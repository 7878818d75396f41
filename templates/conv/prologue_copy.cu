// Copies an image to a dense channels-last one, through the epilogue. That is the prologue of the convolution
// that reads the copy. A thread takes WIDTH channels of THREAD_PIXELS pixels.
//
// Constants: those of conv/geometry.cuh; THREADS, THREAD_PIXELS, WIDTH; ACROSS, the threads of a block that
// share a pixel.
#include <conv/vocabulary.cuh>

#include "common/direction.cuh"
#include "conv/epilogue.cuh"
#include "ptx/block.cuh"

constexpr int DOWN = THREADS / ACROSS;
constexpr int BLOCK_CHANNELS = ACROSS * WIDTH;
constexpr u32 CHANNEL_BLOCKS = ceil_div(OUT_CHANNELS, BLOCK_CHANNELS);
constexpr int LOAD_WIDTH = ACCESS_WIDTH<INPUT, WIDTH>;
static_assert(BLOCK_CHANNELS <= THREADS);

// Through shared memory, so that a warp's loads are neighbours. The whole block calls this.
__device__ __forceinline__ void share_channel_values(const Conv& conv, int block_channel,
                                                     ChannelValues (&per_channel)[WIDTH]) {
  if constexpr (ChannelValues::COUNT > 0) {
    Acc* const table = reinterpret_cast<Acc*>(dynamic_shared());
    if (threadIdx.x < BLOCK_CHANNELS) {
      const ChannelValues own = load_channel_values(conv, block_channel + threadIdx.x);
#pragma unroll
      for (int i = 0; i < ChannelValues::COUNT; ++i)
        table[i * BLOCK_CHANNELS + threadIdx.x] = own.lanes[ChannelValues::FIRST + i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < ChannelValues::COUNT; ++i) {
      const auto values = load_widened<WIDTH>(table + i * BLOCK_CHANNELS + threadIdx.x % ACROSS * WIDTH);
#pragma unroll
      for (int c = 0; c < WIDTH; ++c) per_channel[c].lanes[ChannelValues::FIRST + i] = values.at[c];
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_prologue_copy(const __grid_constant__ ConvParams params) {
  const Conv conv{params};
  const u32 block = block_in_direction(params.backwards);
  const int block_channel = block % CHANNEL_BLOCKS * BLOCK_CHANNELS;
  const int channel = block_channel + threadIdx.x % ACROSS * WIDTH;
  const i64 first = static_cast<i64>(block / CHANNEL_BLOCKS) * DOWN * THREAD_PIXELS + threadIdx.x / ACROSS;
  wait_for_prior_kernel();
  release_next_kernel();

  Acc values[THREAD_PIXELS][WIDTH];
#pragma unroll
  for (int i = 0; i < THREAD_PIXELS; ++i) {
    const u64 index = smaller(first + i * DOWN, conv.pixels() - 1);
    const T* const pixel = conv.input() + (INPUT::PIXEL > 0 ? static_cast<i64>(index) * INPUT::PIXEL
                                                            : conv.input_offset(conv.pixel(index)));
#pragma unroll
    for (int c = 0; c < WIDTH; c += LOAD_WIDTH) {
      const int own = smaller(channel + c, OUT_CHANNELS - LOAD_WIDTH);
      const auto loaded = load_widened<LOAD_WIDTH>(pixel + own * conv.input_channel_stride());
#pragma unroll
      for (int j = 0; j < LOAD_WIDTH; ++j) values[i][c + j] = loaded.at[j];
    }
  }
  ChannelValues per_channel[WIDTH];
  share_channel_values(conv, block_channel, per_channel);
#pragma unroll
  for (int i = 0; i < THREAD_PIXELS; ++i) {
    if (first + i * DOWN < conv.pixels())
      store_channels<WIDTH>(conv, conv.offsets_at<u64>(first + i * DOWN), channel, values[i], per_channel);
  }
}
