// Moves a data gradient from the output of a forward convolution, where its phases are channels, to its
// pixels: see ops/conv_gradient/lowering.hpp. It applies the epilogue, to a sum of zero for a pixel that
// no tap reads.
//
// Constants: those of conv_gradient/tap_phases.cuh; THREADS; and
//   LEAD_D/H/W     taps of zero before the filter
//   SKIPPED_D/H/W  outputs that the convolution left out before its first
//   WIDTH, UNROLL  a thread moves UNROLL vectors of WIDTH channels of one pixel
//   LANES_ACROSS   neighbouring threads that share a pixel
//   SUM_T          the type of the convolution's output
//   SUMS_HAVE_BIAS whether the epilogue is a bias that the convolution has added
#include <conv_gradient/tap_phases.cuh>

#include "conv/epilogue.cuh"
#include "conv/packed.cuh"
#include "ptx/block.cuh"

constexpr int PHASES = ALONG_D::COUNT * ALONG_H::COUNT * ALONG_W::COUNT;
constexpr int VECTORS = OUT_CHANNELS / WIDTH;
constexpr int SLABS = ceil_div(i64{VECTORS}, LANES_ACROSS* UNROLL);
constexpr bool HAS_ZERO_TAPS = ALONG_D::IS_RAGGED || ALONG_H::IS_RAGGED || ALONG_W::IS_RAGGED;

// Where a pixel's channels lie in the convolution's output.
struct Source {
  i64 offset;
  int phase = 0;
  bool exists = true;

  template <class Axis, int LEAD, int SKIPPED>
  __device__ void add_axis(int position, int extent, i64 stride) {
    const Readers readers = Axis::readers_of(position);
    const bool wraps = LEAD > 0 && readers.tap >= Axis::TAP_STEP - LEAD;
    const u32 at = static_cast<u32>(readers.at) + wraps - SKIPPED;
    exists = exists && readers.count > 0 && at < static_cast<u32>(extent);
    offset += exists ? at * stride : 0;
    phase = phase * Axis::COUNT + (wraps ? readers.tap - Axis::TAP_STEP : readers.tap) + LEAD;
  }
};

// One element from its own terms alone. It stops at a NaN, so a gradient that is full of them costs little.
__device__ __forceinline__ Acc true_sum(const Conv& conv, Pixel pixel, int channel) {
  const Readers d = ALONG_D::readers_of(pixel.d);
  const Readers h = ALONG_H::readers_of(pixel.h);
  const Readers w = ALONG_W::readers_of(pixel.w);
  const int first = channel / GROUP_OUT * GROUP_IN;
  Acc sum = 0;
#pragma unroll 1
  for (int i = 0; i < d.count * h.count * w.count; ++i) {
    const Tap j{i / w.count / h.count, i / w.count % h.count, i % w.count};
    const Pixel reader{pixel.n, d.at - j.d * ALONG_D::READER_STEP, h.at - j.h * ALONG_H::READER_STEP,
                       w.at - j.w * ALONG_W::READER_STEP};
    if (!conv.in_input(reader)) continue;
    const Tap tap{d.tap + j.d * ALONG_D::TAP_STEP, h.tap + j.h * ALONG_H::TAP_STEP,
                  w.tap + j.w * ALONG_W::TAP_STEP};
    const T* const from = conv.input() + conv.input_offset(reader);
#pragma unroll 1
    for (int k = first; k < first + GROUP_IN; ++k) {
      sum += widen(from[k * conv.input_channel_stride()]) *
             widen(conv.weight()[weight_offset(k, tap, channel % GROUP_OUT)]);
      if (sum != sum) return sum;
    }
  }
  return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_scatter_phases(const __grid_constant__ ConvParams params,
                        const __grid_constant__ ConvParams forward) {
  const Conv conv{params};
  const u64 thread = u64{blockIdx.x} * THREADS + threadIdx.x;
  const u64 index = thread / LANES_ACROSS;
  // Each slab of an image's channels counts as an image.
  const u64 area = u64{1} * conv.out_d() * conv.out_h() * conv.out_w();
  const u64 slab = index / area;
  Pixel pixel =
      area >> 32 == 0 ? conv.pixel(static_cast<u32>(index - slab * area)) : conv.pixel(index % area);
  pixel.n = static_cast<int>(slab / SLABS);
  const int first = static_cast<int>(slab % SLABS * UNROLL * LANES_ACROSS + thread % LANES_ACROSS);
  wait_for_prior_kernel();
  release_next_kernel();
  if (pixel.n >= params.batch) return;

  const i64* const strides = forward.output_strides;
  Source source{pixel.n * strides[0]};
  source.add_axis<ALONG_D, LEAD_D, SKIPPED_D>(pixel.d, forward.out[0], strides[1]);
  source.add_axis<ALONG_H, LEAD_H, SKIPPED_H>(pixel.h, forward.out[1], strides[2]);
  source.add_axis<ALONG_W, LEAD_W, SKIPPED_W>(pixel.w, forward.out[2], strides[3]);

  Packed<WIDTH, SUM_T> vectors[UNROLL] = {};
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    if (!source.exists || first + i * LANES_ACROSS >= VECTORS) continue;
    const u32 channel = (first + i * LANES_ACROSS) * WIDTH;
    const u32 row = (channel / GROUP_OUT * PHASES + source.phase) * GROUP_OUT + channel % GROUP_OUT;
    vectors[i] =
        load_packed<WIDTH>(static_cast<const SUM_T*>(forward.output) + source.offset + row * strides[4]);
  }

  // A tap of zero turns an infinity or a NaN that is no term of this pixel into a NaN. So a vector that has
  // one is summed again. It is not stored before that, since the output may be one of the epilogue's tensors.
  const ResultOffsets of_pixel = conv.offsets(pixel);
  u32 vectors_with_nan = 0;
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    if (first + i * LANES_ACROSS >= VECTORS) break;
    const int channel = (first + i * LANES_ACROSS) * WIDTH;
    const ResultOffsets offsets = channels_on(conv, of_pixel, channel);
    Vector<Acc, WIDTH> values = widen_packed<WIDTH, SUM_T>(vectors[i]);
    bool has_nan = false;
#pragma unroll
    for (int c = 0; c < WIDTH; ++c) has_nan |= HAS_ZERO_TAPS && values.at[c] != values.at[c];
    if (!SUMS_HAVE_BIAS || !source.exists) {
      ChannelValues per_channel[WIDTH];
#pragma unroll
      for (int c = 0; c < WIDTH; ++c) per_channel[c] = load_channel_values(conv, channel + c);
      finish_channels<WIDTH, true>(conv, offsets, channel, values.at, per_channel);
    }
    if (!has_nan) write_channels<WIDTH, true>(conv, offsets, channel, values.at);
    vectors_with_nan |= u32{has_nan} << i;
  }

  if (vectors_with_nan == 0) return;
#pragma unroll 1
  for (int i = 0; i < UNROLL * WIDTH; ++i) {
    if ((vectors_with_nan >> i / WIDTH & 1) == 0) continue;
    const int channel = (first + i / WIDTH * LANES_ACROSS) * WIDTH + i % WIDTH;
    const Acc sum = true_sum(conv, pixel, channel);
    const ChannelValues per_channel = load_channel_values(conv, channel);
    store_channels<1>(conv, of_pixel, channel, &sum, &per_channel);
  }
}
