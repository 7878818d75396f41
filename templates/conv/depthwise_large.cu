// Convolution with one input channel a group and a filter of any size, channels-last, on CUDA cores.
//
// A block keeps the filters of 32 output channels in shared memory, a channel to a lane. A warp sums a run of
// THREAD_OW columns of one output row, and takes TURNS such runs.
//
// Constants: those of conv/geometry.cuh; the two above; WARPS.
#include <conv/vocabulary.cuh>

#include "conv/epilogue.cuh"
#include "ptx/block.cuh"

constexpr int THREADS = 32 * WARPS;
constexpr int CHANNEL_BLOCKS = ceil_div(OUT_CHANNELS, 32);
constexpr int PITCH =
    32 + ceil_div(4, sizeof(T));  // Spreads the stores of one channel's taps over the banks.
constexpr int SPAN = (THREAD_OW - 1) * STRIDE_W + (KW - 1) * DILATION_W + 1;

static_assert(GROUP_IN == 1);

// One row of the filter, over the input row that starts at `from`, which is its column `first`. The compiler
// drops the loads of columns that no tap reads.
__device__ __forceinline__ void add_row(const Conv& conv, Acc (&sums)[THREAD_OW], const T* weights,
                                        const T* from, int first) {
  T window[SPAN];
#pragma unroll
  for (int i = 0; i < SPAN; ++i) {
    const bool exists = static_cast<u32>(first) + i < static_cast<u32>(conv.in_w());
    window[i] = exists ? from[conv.input_offset({0, 0, 0, i})] : T{};
  }
#pragma unroll
  for (int kw = 0; kw < KW; ++kw) {
    const Acc weight = widen(weights[kw * PITCH]);
#pragma unroll
    for (int i = 0; i < THREAD_OW; ++i) sums[i] += weight * widen(window[i * STRIDE_W + kw * DILATION_W]);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    conv_depthwise_large(const __grid_constant__ ConvParams params) {
  const Conv conv{params};
  const int first_channel = blockIdx.x % CHANNEL_BLOCKS * 32;
  const int channel = first_channel + threadIdx.x % 32;
  T* const filter = reinterpret_cast<T*>(dynamic_shared());
  wait_for_prior_kernel();
#pragma unroll 8
  for (u32 i = threadIdx.x; i < 32 * TAPS; i += THREADS) {
    const int own = smaller<int>(first_channel + i / TAPS, OUT_CHANNELS - 1);
    filter[i % TAPS * PITCH + i / TAPS] = conv.weight()[weight_offset(own, tap_at(i % TAPS), 0)];
  }
  const ChannelValues per_channel = load_channel_values(conv, channel);
  __syncthreads();

  const T* const input = conv.input() + channel / GROUP_OUT * conv.input_channel_stride();
#pragma unroll 1
  for (int turn = 0; turn < TURNS; ++turn) {
    const u32 run = (blockIdx.x / CHANNEL_BLOCKS * TURNS + turn) * WARPS + threadIdx.x / 32;
    Pixel first = pixel_in<u32>(run, conv.out_d(), conv.out_h(), ceil_div(conv.out_w(), THREAD_OW));
    first.w *= THREAD_OW;
    if (first.n >= params.batch || channel >= OUT_CHANNELS) break;

    Acc sums[THREAD_OW] = {};
#pragma unroll 1
    for (int row = 0; row < KD * KH; ++row) {
      const Pixel at = source_of(first, tap_at(row * KW));
      if (static_cast<u32>(at.d) < static_cast<u32>(conv.in_d()) &&
          static_cast<u32>(at.h) < static_cast<u32>(conv.in_h()))
        add_row(conv, sums, filter + row * KW * PITCH + threadIdx.x % 32, input + conv.input_offset(at),
                at.w);
    }
    const ResultOffsets offsets = conv.offsets(first);
#pragma unroll
    for (int i = 0; i < THREAD_OW; ++i) {
      if (first.w + i < conv.out_w())
        store_channels<1>(conv, offsets + conv.offsets({0, 0, 0, i}), channel, &sums[i], &per_channel);
    }
  }
  release_next_kernel();
}
