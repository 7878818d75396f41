// Writes the filter of the forward convolution that computes a data gradient: see
// ops/conv_gradient/lowering.hpp. It has a row for each (group, phase, channel).
//
// Constants: those of conv_gradient/tap_phases.cuh, and
//   LEAD_D/H/W      taps of zero before the filter
//   TAPS_INNERMOST  the order within a row
//   TAPS_ADJOIN     whether the weight's taps lie closer together than its input channels
//   COPY            the `CopyShape`
//   COPIES_BIAS     whether each row gets its channel's bias too
//   BIAS_STRIDE     from one channel's bias to the next
#include <conv/tile_copy.cuh>
#include <conv_gradient/tap_phases.cuh>

#include "conv/geometry.cuh"

constexpr int PHASES = ALONG_D::COUNT * ALONG_H::COUNT * ALONG_W::COUNT;
constexpr int ROWS = OUT_CHANNELS * PHASES;
constexpr int ROW_TAPS = ALONG_D::MOST_TAPS * ALONG_H::MOST_TAPS * ALONG_W::MOST_TAPS;

// Takes one axis off the end of a row's phase and tap, and returns the weight's tap, or one outside it.
template <class Axis, int LEAD>
__device__ __forceinline__ u32 take_tap(u32& phase, u32& tap) {
  const u32 source =
      phase % Axis::COUNT + (Axis::MOST_TAPS - 1 - tap % Axis::MOST_TAPS) * Axis::TAP_STEP - LEAD;
  phase /= Axis::COUNT;
  tap /= Axis::MOST_TAPS;
  return source;
}

// The weights that join a channel to its group's terms, at a tap of a phase.
__device__ __forceinline__ StridedChannels<T> terms_of(const T* weight, u32 group, u32 channel, u32 phase,
                                                       u32 tap) {
  const u32 w = take_tap<ALONG_W, LEAD_W>(phase, tap);
  const u32 h = take_tap<ALONG_H, LEAD_H>(phase, tap);
  const u32 d = take_tap<ALONG_D, LEAD_D>(phase, tap);
  const Tap source{static_cast<int>(d), static_cast<int>(h), static_cast<int>(w)};
  return {weight + weight_offset(group * GROUP_IN, source, channel), WEIGHT::OUTER,
          d < KD && h < KH && w < KW};
}

// A line of the copy is one tap of a row, or with TAPS_INNERMOST the whole row.
struct FilterSource {
  static constexpr int LINE_TAPS = TAPS_INNERMOST ? ROW_TAPS : 1;
  static constexpr int ROW_LINES = ROW_TAPS / LINE_TAPS;
  static constexpr int SEGMENTS = 1;
  static constexpr int CHANNELS = GROUP_IN * LINE_TAPS;
  static constexpr int DEPTH = 1;
  using Index = Choose<(u64{ROWS} * ROW_LINES >> 32 == 0), u32, u64>;
  const T* weight;

  struct Line {
    u32 group, channel, phase, tap;

    __device__ explicit Line(Index pixel) {
      constexpr Index POSITIONS = Index{PHASES} * ROW_LINES;
      const Index position = TAPS_ADJOIN ? pixel % POSITIONS : pixel / GROUP_OUT % POSITIONS;
      group = pixel / POSITIONS / GROUP_OUT;
      channel = (TAPS_ADJOIN ? pixel / POSITIONS : pixel) % GROUP_OUT;
      phase = position / ROW_LINES;
      tap = position % ROW_LINES;
    }
  };

  struct Columns {
    const T* weight;
    Line line;
    u32 first;

    __device__ StridedChannels<T> terms(int i) const {
      return terms_of(weight, line.group, line.channel, line.phase, line.tap + (first + i) % LINE_TAPS);
    }
    __device__ bool holds(int i) const { return terms(i).exist; }
    __device__ const T* address(int i) const {
      return LINE_TAPS == 1 ? terms(0).address(first) + i * WEIGHT::OUTER
                            : terms(i).address((first + i) / LINE_TAPS);
    }
  };

  __device__ u64 pixels() const { return u64{ROWS} * ROW_LINES; }
  __device__ u64 line(u64 pixel) const {
    const Line at(pixel);
    return Index{(at.group * PHASES + at.phase) * GROUP_OUT + at.channel} * ROW_LINES + at.tap;
  }
  __device__ Columns at(u64 first, u32 pixel, u32 column) const {
    return {weight, Line(first + pixel), column};
  }
};

extern "C" __global__ void __launch_bounds__(COPY_THREADS)
    conv_flip_filter(const T* weight, const T* bias, T* filter, T* row_bias) {
  wait_for_prior_kernel();
  release_next_kernel();
  copy_tile<COPY>(blockIdx.x, FilterSource{weight}, filter);
  if constexpr (COPIES_BIAS) {
    for (u64 row = u64{blockIdx.x} * COPY_THREADS + threadIdx.x; row < ROWS;
         row += u64{gridDim.x} * COPY_THREADS)
      row_bias[row] = bias[(row / (PHASES * GROUP_OUT) * GROUP_OUT + row % GROUP_OUT) * BIAS_STRIDE];
  }
}
