// From an accumulator to its one store: a convolution's use of expression/operands.cuh.
#pragma once

#include "common/numeric.cuh"
#include "conv/geometry.cuh"
#include "ptx/opaque.cuh"

using ChannelValues = EPILOGUE_CHANNEL_OPERANDS;
constexpr bool HAS_PIXEL_OPERANDS = PixelOperands::COUNT > 0;

// The channel operands of one output channel; zeros past the last channel.
__device__ __forceinline__ ChannelValues load_channel_values(const Conv& conv, int channel) {
  ChannelValues values{};
  if (channel >= OUT_CHANNELS) return values;
  values.load(conv.params.operands, channel);
  return values;
}

// The epilogue of the i-th of the neighbouring results that `pixels` was loaded for.
template <class PixelValues>
__device__ __forceinline__ Acc finish(Acc sum, const ChannelValues& channel, const PixelValues& pixels,
                                      int i) {
  constexpr bool FAST = sizeof(OUTPUT_T) == 2 || TF32;
  return expression::evaluate<EPILOGUE, FAST>(sum, channel, pixels, i);
}

// The widest access, of at most N neighbouring channels, that `Tensor` allows: a `Strides` or
// `PixelOperands`.
template <class Tensor, int N>
constexpr int ACCESS_WIDTH = smaller(smaller(N, Tensor::VECTOR), OUT_CHANNELS & -OUT_CHANNELS);

__device__ __forceinline__ ResultOffsets channels_on(const Conv& conv, ResultOffsets offsets, int channels) {
  return offsets + conv.channel_step(channels);
}

// Turns the accumulators of N neighbouring channels of one pixel into results, in place. N is a power of two,
// `channel` is a multiple of it, and `offsets` is where that channel lies. Channels past the last are left
// out; a caller that knows there are none says so with WHOLE.
template <int N, bool WHOLE = false>
__device__ __forceinline__ void finish_channels(const Conv& conv, ResultOffsets offsets, int channel,
                                                Acc* values, const ChannelValues* per_channel) {
  constexpr int WIDTH = ACCESS_WIDTH < PixelOperands, HAS_PIXEL_OPERANDS ? N : 1 > ;
#pragma unroll
  for (int first = 0; first < N; first += WIDTH) {
    PixelOperands::Values<WIDTH> pixels{};
    if (HAS_PIXEL_OPERANDS && (WHOLE || channel + first < OUT_CHANNELS)) {
      pixels = (conv.operands() + offsets.operands + conv.channel_step(first).operands)
                   .load<WIDTH, expression::CHANNELS>();
    }
#pragma unroll
    for (int i = 0; i < WIDTH; ++i)
      values[first + i] = finish(values[first + i], per_channel[first + i], pixels, i);
  }
}

// Rounds and stores what `finish_channels` made, with the same arguments.
template <int N, bool WHOLE = false>
__device__ __forceinline__ void write_channels(const Conv& conv, ResultOffsets offsets, int channel,
                                               const Acc* results) {
  constexpr int WIDTH = ACCESS_WIDTH<OUTPUT, N>;
#pragma unroll
  for (int first = 0; first < N; first += WIDTH) {
    if (!WHOLE && channel + first >= OUT_CHANNELS) break;
    Vector<Acc, WIDTH> values;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) values.at[i] = results[first + i];
    OUTPUT_T* to = conv.output() + offsets.output + first * conv.output_channel_stride();
    store_narrowed<WIDTH>(sizeof(OUTPUT_T) * WIDTH > 4 ? opaque_global(to) : to, values);
  }
}

// `finish_channels` and then `write_channels`, where `offsets` is that of channel 0.
template <int N>
__device__ __forceinline__ void store_channels(const Conv& conv, ResultOffsets offsets, int channel,
                                               const Acc* acc, const ChannelValues* per_channel) {
  Acc values[N];
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = acc[i];
  offsets = channels_on(conv, offsets, channel);
  finish_channels<N>(conv, offsets, channel, values, per_channel);
  write_channels<N>(conv, offsets, channel, values);
}
