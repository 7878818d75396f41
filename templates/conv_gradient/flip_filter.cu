// Writes the filter of the forward convolution that computes a data gradient: see
// ops/conv_gradient/lowering.hpp.
//
// Constants: those of conv_gradient/tap_phases.cuh; THREADS; and
//   LEAD_D/H/W      taps of zero before the filter
//   PITCH           elements from one row, a (group, phase, channel), to the next
//   TAPS_INNERMOST  the order within a row
//   WIDTH           elements that a thread writes
//   COPIES_BIAS     whether each row gets its channel's bias too
//   BIAS_STRIDE     from one channel's bias to the next
// A warp's lanes take neighbouring rows, and neighbouring warps neighbouring taps, since one or the other lie
// together in the weight.
#include <conv_gradient/tap_phases.cuh>

#include "conv/geometry.cuh"
#include "ptx/block.cuh"

constexpr int PHASES = ALONG_D::COUNT * ALONG_H::COUNT * ALONG_W::COUNT;
constexpr int ROWS = OUT_CHANNELS * PHASES;
constexpr int ROW_TAPS = ALONG_D::MOST_TAPS * ALONG_H::MOST_TAPS * ALONG_W::MOST_TAPS;
constexpr u64 VECTORS = PITCH / WIDTH;

// Takes one axis off the end of a row's phase and tap, and returns the weight's tap, or one outside it.
template <class Axis, int LEAD>
__device__ __forceinline__ u32 take_tap(u32& phase, u32& tap) {
  const u32 source =
      phase % Axis::COUNT + (Axis::MOST_TAPS - 1 - tap % Axis::MOST_TAPS) * Axis::TAP_STEP - LEAD;
  phase /= Axis::COUNT;
  tap /= Axis::MOST_TAPS;
  return source;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_flip_filter(const T* weight, const T* bias, T* filter, T* row_bias) {
  const u64 warp = u64{blockIdx.x} * (THREADS / 32) + threadIdx.x / 32;
  const u32 row = static_cast<u32>(warp / VECTORS) * 32 + threadIdx.x % 32;
  const u32 vector = static_cast<u32>(warp % VECTORS);
  wait_for_prior_kernel();
  release_next_kernel();
  if (row >= ROWS) return;
  const int group = row / (PHASES * GROUP_OUT);
  const int channel = row % GROUP_OUT;

  Vector<T, WIDTH> values;
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) {
    const u32 term = TAPS_INNERMOST ? (vector * WIDTH + i) / ROW_TAPS : vector / ROW_TAPS * WIDTH + i;
    u32 tap = (TAPS_INNERMOST ? vector * WIDTH + i : vector) % ROW_TAPS;
    u32 phase = row / GROUP_OUT % PHASES;
    const u32 w = take_tap<ALONG_W, LEAD_W>(phase, tap);
    const u32 h = take_tap<ALONG_H, LEAD_H>(phase, tap);
    const u32 d = take_tap<ALONG_D, LEAD_D>(phase, tap);
    const Tap source{static_cast<int>(d), static_cast<int>(h), static_cast<int>(w)};
    const bool exists = term < GROUP_IN && d < KD && h < KH && w < KW;
    values.at[i] = exists ? weight[weight_offset(group * GROUP_IN + term, source, channel)] : T{};
  }
  const u64 place = TAPS_INNERMOST ? vector : vector % ROW_TAPS * (VECTORS / ROW_TAPS) + vector / ROW_TAPS;
  reinterpret_cast<Vector<T, WIDTH>*>(filter)[row * VECTORS + place] = values;
  if (COPIES_BIAS && vector == 0) row_bias[row] = bias[(group * GROUP_OUT + channel) * BIAS_STRIDE];
}
