// Loading one step of an implicit GEMM by TMA: a run of output pixels' inputs at one tap, and the weights
// that go with them. A step is one tap and BLOCK_K channels; channels go fastest.
//
// Constants: BLOCK_K; POINTWISE, where the input map is a plain matrix of (channel, pixel) and not im2col.
#pragma once

#include "conv/geometry.cuh"
#include "ptx/tma.cuh"

constexpr int CHANNEL_STEPS = ceil_div(IN_CHANNELS, BLOCK_K);
constexpr int STEPS = TAPS * CHANNEL_STEPS;

// A step, counted up without the divisions that would hold one thread's loads back.
struct ReductionStep {
  int channel;
  int tap_index;
  Tap tap;

  __device__ ReductionStep(u32 step)
      : channel(step % CHANNEL_STEPS * BLOCK_K), tap_index(step / CHANNEL_STEPS), tap(tap_at(tap_index)) {}

  __device__ __forceinline__ void advance() {
    if ((channel += BLOCK_K) < IN_CHANNELS) return;
    channel = 0;
    ++tap_index;
    if (++tap.w < KW) return;
    tap.w = 0;
    if (++tap.h < KH || KD == 1) return;
    tap.h = 0;
    ++tap.d;
  }
};

// The inputs of a run of output pixels.
struct PixelLoads {
  int first_pixel;
  Pixel corner;  // What `first_pixel` reads at the first tap.

  __device__ PixelLoads(const Conv& conv, u32 pixel)
      : first_pixel(pixel), corner(source_of(conv.pixel(pixel))) {}

  __device__ __forceinline__ void issue(void* to, const TensorMap& map, Mbarrier* done, Tap tap,
                                        int channel) const {
    if constexpr (POINTWISE) {
      tma_load(to, map, done, channel, first_pixel);
    } else {
      tma_load_im2col<RANK>(to, map, done, channel, corner.n, {corner.d, corner.h, corner.w},
                            {tap.d * DILATION_D, tap.h * DILATION_H, tap.w * DILATION_W});
    }
  }
};

struct TmaLoads {
  const TensorMap& input_map;
  const TensorMap& weight_map;
  PixelLoads pixels;
  int first_channel;

  __device__ TmaLoads(const Conv& conv, const TensorMap& input, const TensorMap& weight, u32 pixel,
                      int out_channel)
      : input_map(input), weight_map(weight), pixels(conv, pixel), first_channel(out_channel) {}

  __device__ __forceinline__ void issue(const ReductionStep& step, void* input_tile, void* weight_tile,
                                        Mbarrier* done) const {
    pixels.issue(input_tile, input_map, done, step.tap, step.channel);
    tma_load(weight_tile, weight_map, done, step.channel, step.tap_index, first_channel);
  }
};
