// Max and average pooling. In a maximum NaN wins, and a window that holds only padding gives minus infinity.
//
// A thread either pools ROWS windows that lie below each other, and reads each input row once for all of
// them; or it is one of SPLIT threads that share one window.
//
// Constants: those of pool/partial.cuh; THREADS; SPLIT; COUNTS_PADDING, whether the divisor counts the
// padding; PAD_END_D/H/W, the padding after each axis, without what ceil_mode adds; ADAPTIVE, set where
// windows differ in size, and KD, KH and KW are then the largest.
#include <conv/vocabulary.cuh>

#include "common/direction.cuh"
#include "pool/partial.cuh"
#include "ptx/block.cuh"

// A window along one axis: `taps` inputs from `start` on, of which `counted` are in the divisor.
struct Span {
  int start, taps, counted;
};

template <int KERNEL, int STRIDE, int PAD, int PAD_END, int DILATION>
__device__ __forceinline__ Span span_of(int index, int in, int out) {
  if constexpr (ADAPTIVE) {
    const auto start = static_cast<int>(static_cast<u64>(index) * in / out);
    const auto end = static_cast<int>(ceil_div((static_cast<u64>(index) + 1) * in, out));
    return {start, end - start, end - start};
  } else {
    const int start = index * STRIDE - PAD;
    const bool last_fits =
        (out - 1) * STRIDE - PAD + (KERNEL - 1) * DILATION < in + (COUNTS_PADDING ? PAD_END : 0);
    if (last_fits && (COUNTS_PADDING || PAD == 0)) return {start, KERNEL, KERNEL};
    const auto taps_before = [&](int end) {
      return end <= start ? 0 : smaller((end - start - 1) / DILATION + 1, KERNEL);
    };
    return {start, KERNEL, COUNTS_PADDING ? taps_before(in + PAD_END) : taps_before(in) - taps_before(0)};
  }
}

struct Window {
  Span d, h, w;

  __device__ __forceinline__ Window(const Conv& conv, Pixel at)
      : d(span_of<KD, STRIDE_D, PAD_D, PAD_END_D, DILATION_D>(at.d, conv.in_d(), conv.out_d())),
        h(span_of<KH, STRIDE_H, PAD_H, PAD_END_H, DILATION_H>(at.h, conv.in_h(), conv.out_h())),
        w(span_of<KW, STRIDE_W, PAD_W, PAD_END_W, DILATION_W>(at.w, conv.in_w(), conv.out_w())) {}

  // The input so many planes, rows and columns from the window's corner.
  template <int COUNT>
  __device__ __forceinline__ Partial load(const Conv& conv, const Outputs& first, Pixel step,
                                          bool is_wanted = true) const {
    const T* corner = conv.input() + first.channel * conv.input_channel_stride() +
                      conv.input_offset({first.pixel.n, d.start, h.start, w.start});
    const bool is_inside = ADAPTIVE
                               ? step.d < d.taps && step.h < h.taps && step.w < w.taps
                               : conv.in_input({0, d.start + step.d, h.start + step.h, w.start + step.w});
    return load_partial<COUNT>(conv, corner + conv.input_offset(step), is_wanted && is_inside);
  }
};

template <int COUNT>
__device__ __forceinline__ void store(const Conv& conv, Pixel at, int channel, const Partial& whole) {
  const Window window(conv, at);
  const auto divisor = static_cast<Acc>(window.d.counted * window.h.counted * window.w.counted);
  const Acc scale = sizeof(T) == 2 ? approximate_reciprocal(static_cast<f32>(divisor)) : 1 / divisor;
  store_channels<COUNT>(conv, whole.result(scale),
                        conv.output() + channel * conv.output_channel_stride() + conv.offsets(at).output);
}

// Whether the window of a thread's `output`-th row reads the `row`-th of the thread's input rows.
__device__ constexpr bool reads(int output, int row) {
  const int within = row - output * STRIDE_H;
  return within >= 0 && within % DILATION_H == 0 && within / DILATION_H < KH;
}

template <int COUNT>
__device__ __forceinline__ void pool_rows(const Conv& conv, const Outputs& first) {
  const Window window(conv, first.pixel);
  Partial wholes[ROWS];
#pragma unroll
  for (int row = 0; row < (ROWS - 1) * STRIDE_H + (KH - 1) * DILATION_H + 1; ++row) {
    // The loads of a row that no window reads are dead code.
    Partial line;
#pragma unroll
    for (int tap = 0; tap < KD * KW; ++tap) {
      const Partial loaded =
          window.load<COUNT>(conv, first, {0, tap / KW * DILATION_D, row, tap % KW * DILATION_W});
      tap == 0 ? static_cast<void>(line = loaded) : line.add(loaded);
    }
#pragma unroll
    for (int output = 0; output < ROWS; ++output) {
      if (row == output * STRIDE_H) {
        wholes[output] = line;
      } else if (reads(output, row)) {
        wholes[output].add(line);
      }
    }
  }
#pragma unroll
  for (int output = 0; output < ROWS; ++output) {
    const Pixel at{first.pixel.n, first.pixel.d, first.pixel.h + output, first.pixel.w};
    if (at.h < conv.out_h()) store<COUNT>(conv, at, first.channel, wholes[output]);
  }
}

// Every SPLIT-th tap of a window, from tap `part` on.
template <int COUNT>
__device__ __forceinline__ Partial pool_taps(const Conv& conv, const Outputs& first, int part) {
  const Window window(conv, first.pixel);
  Partial partial = empty_partial();
#pragma unroll 9
  for (int round = 0; round < ceil_div(TAPS, SPLIT); ++round) {
    const int index = round * SPLIT + part;
    const Tap tap = tap_at(index);
    partial.add(window.load<COUNT>(conv, first,
                                   {0, tap.d * DILATION_D, tap.h * DILATION_H, tap.w * DILATION_W},
                                   TAPS % SPLIT == 0 || index < TAPS));
  }
  return partial;
}

// Neighbouring threads read neighbouring memory: other channels of a pixel, or else other taps of a window.
constexpr int ITEMS = THREADS / SPLIT;
constexpr int PART_STEP = CHANNELS_INNERMOST ? ITEMS : 1;

// Leaves the whole in the thread of part 0.
__device__ __forceinline__ void join_parts(Partial& partial, int part) {
  Partial* own = reinterpret_cast<Partial*>(dynamic_shared()) + threadIdx.x;
#pragma unroll
  for (int half = SPLIT / 2; half > 0; half /= 2) {
    if (part >= half && part < 2 * half) *own = partial;
    __syncthreads();
    if (part < half) partial.add(own[half * PART_STEP]);
  }
}

template <int COUNT>
__device__ __forceinline__ void pool_alone(const Conv& conv, const Outputs& first) {
  if constexpr (ROWS > 1) {
    pool_rows<COUNT>(conv, first);
  } else {
    store<COUNT>(conv, first.pixel, first.channel, pool_taps<COUNT>(conv, first, 0));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) pool(const __grid_constant__ ConvParams params) {
  const Conv conv{params};
  const int part = threadIdx.x / PART_STEP % SPLIT;
  const u32 item = CHANNELS_INNERMOST ? threadIdx.x % ITEMS : threadIdx.x / SPLIT;
  const Outputs first = outputs_of(conv, u64{block_in_direction(params.backwards)} * ITEMS + item);
  const bool has_fewer = has_fewer_channels(first);

  wait_for_prior_kernel();
  release_next_kernel();
  if constexpr (SPLIT == 1) {
    if (first.exist) has_fewer ? pool_alone<LAST_CHANNELS>(conv, first) : pool_alone<CHANNELS>(conv, first);
  } else {
    Partial partial = empty_partial();
    if (first.exist)
      partial =
          has_fewer ? pool_taps<LAST_CHANNELS>(conv, first, part) : pool_taps<CHANNELS>(conv, first, part);
    join_parts(partial, part);
    if (!first.exist || part != 0) return;
    has_fewer ? store<LAST_CHANNELS>(conv, first.pixel, first.channel, partial)
              : store<CHANNELS>(conv, first.pixel, first.channel, partial);
  }
}
