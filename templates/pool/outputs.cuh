// Which outputs a thread of a pooling or resize kernel makes: CHANNELS channels of ROWS by COLUMNS pixels.
//
// Constants: those of conv/geometry.cuh; CHANNELS, ROWS, COLUMNS; CHANNELS_INNERMOST, whether neighbouring
// threads take neighbouring channels or neighbouring columns; INPUT_WIDTH and OUTPUT_WIDTH, the channels in
// one access.
#pragma once

#include "common/fragment.cuh"
#include "conv/geometry.cuh"
#include "ptx/opaque.cuh"

constexpr int CHANNEL_GROUPS = ceil_div(OUT_CHANNELS, CHANNELS);

using InputChannels = Fragment<T, CHANNELS, INPUT_WIDTH>;
using OutputChannels = Fragment<T, CHANNELS, OUTPUT_WIDTH>;

// The first of a thread's outputs.
struct Outputs {
  Pixel pixel;
  int channel;
  bool exist;
};

template <class Index>
__device__ __forceinline__ Outputs outputs_at(Index item, Index depth, Index rows, Index columns) {
  Outputs first;
  if constexpr (CHANNELS_INNERMOST) {
    first.pixel = pixel_in<Index>(item / CHANNEL_GROUPS, depth, rows, columns);
    first.channel = static_cast<int>(item % CHANNEL_GROUPS) * CHANNELS;
  } else {
    const Index plane = item / (depth * rows * columns);
    first.pixel = pixel_in<Index>(item - plane * depth * rows * columns, depth, rows, columns);
    first.pixel.n = static_cast<int>(plane / CHANNEL_GROUPS);
    first.channel = static_cast<int>(plane % CHANNEL_GROUPS) * CHANNELS;
  }
  first.pixel.h *= ROWS;
  first.pixel.w *= COLUMNS;
  return first;
}

__device__ __forceinline__ Outputs outputs_of(const Conv& conv, u64 item) {
  const int rows = ceil_div(conv.out_h(), ROWS);
  const int columns = ceil_div(conv.out_w(), COLUMNS);
  const u64 count = conv.params.batch * conv.out_d() * rows * columns * CHANNEL_GROUPS;
  // A 32-bit division is several times as fast.
  Outputs first = count <= ~0u ? outputs_at<u32>(static_cast<u32>(item), conv.out_d(), rows, columns)
                               : outputs_at<u64>(item, conv.out_d(), rows, columns);
  first.exist = item < count;
  return first;
}

// The channels of a thread in the last group. A kernel compiles its accesses once for that count and once for
// CHANNELS, so that none has a branch of its own.
constexpr int LAST_CHANNELS = OUT_CHANNELS - (CHANNEL_GROUPS - 1) * CHANNELS;

__device__ __forceinline__ bool has_fewer_channels(const Outputs& first) {
  return LAST_CHANNELS < CHANNELS && (CHANNEL_GROUPS == 1 || first.channel + CHANNELS > OUT_CHANNELS);
}

template <int COUNT>
__device__ __forceinline__ void store_channels(const Conv& conv, const OutputChannels& results, T* to) {
  results.store(OUTPUT_WIDTH > 1 ? opaque_global(to) : to, COUNT, conv.output_channel_stride());
}
