// A convolution's data gradient on CUDA cores, from the tensors as they lie.
//
// A thread gathers THREAD_N channels of a column of THREAD_OH pixels. They lie STRIDE_H rows apart, so they
// have the same taps, and neighbouring rows of `grad_output` read them. A block owns BLOCK_N channels; its
// threads go along those, and then along the image's width.
//
// Constants: those of conv_gradient/tap_phases.cuh; the three above; WARPS; and
//   TURNS     columns of a thread; only the grid depends on it
//   ROW_TAPS  taps down the column that share one window of loads
//   STAGED    whether the block's filter is copied to shared memory
#include <conv_gradient/tap_phases.cuh>

#include "conv/epilogue.cuh"
#include "conv/packed.cuh"
#include "ptx/block.cuh"

constexpr int LANES = BLOCK_N / THREAD_N;
constexpr int COLUMNS = 32 * WARPS / LANES;
constexpr int THREADS = LANES * COLUMNS;
constexpr int CHANNEL_TILES = ceil_div(OUT_CHANNELS, BLOCK_N);
constexpr int WINDOW = THREAD_OH + ROW_TAPS - 1;
// The channels of `grad_output` that a thread needs at a time, and how many of them are one load.
constexpr int SOURCES = GROUP_OUT % THREAD_N == 0 ? 1 : THREAD_N;
constexpr int WIDTH = GROUP_IN == 1 && GROUP_OUT == 1 ? smaller(SOURCES, INPUT::VECTOR) : 1;

static_assert(OUT_CHANNELS % THREAD_N == 0 && (ROW_TAPS == 1 || ALONG_H::READER_STEP == 1));

using Channels = Vector<Acc, THREAD_N>;

// The k-th channel of `grad_output` in the group of a channel of `grad_input`.
__device__ __forceinline__ int source_channel(u32 channel, int k) {
  return channel / GROUP_OUT * GROUP_IN + k;
}

__device__ __forceinline__ T weight_at(const Conv& conv, u32 channel, int k, Tap tap) {
  return conv.weight()[weight_offset(source_channel(channel, k), tap, channel % GROUP_OUT)];
}

// As [k][tap][channel].
__device__ __forceinline__ T* staged_filter() { return reinterpret_cast<T*>(dynamic_shared()); }

__device__ __forceinline__ void stage_filter(const Conv& conv, int first_channel) {
  constexpr u32 TERMS = STAGED ? GROUP_IN * TAPS : 1;
  const u32 count = smaller(BLOCK_N, OUT_CHANNELS - first_channel) * TERMS;
#pragma unroll 4
  for (u32 i = threadIdx.x; i < count; i += THREADS) {
    const u32 term = i % TERMS;
    staged_filter()[term * BLOCK_N + i / TERMS] =
        weight_at(conv, first_channel + i / TERMS, term / TAPS, tap_at(term % TAPS));
  }
  __syncthreads();
}

__device__ __forceinline__ Channels weights_at(const Conv& conv, int channel, int k, Tap tap) {
  if constexpr (STAGED) {
    const int term = k * TAPS + (tap.d * KH + tap.h) * KW + tap.w;
    return load_widened<THREAD_N>(staged_filter() + term * BLOCK_N + threadIdx.x % LANES * THREAD_N);
  } else {
    Channels weights;
#pragma unroll
    for (int c = 0; c < THREAD_N; ++c) weights.at[c] = widen(weight_at(conv, channel + c, k, tap));
    return weights;
  }
}

// Adds up to ROW_TAPS of the `taps` that are left down a column. `reader` reads its first pixel through
// `tap`.
__device__ __forceinline__ void add_window(const Conv& conv, int channel, int k, Pixel reader, Tap tap,
                                           int taps, Channels (&acc)[THREAD_OH]) {
  reader.h -= ROW_TAPS - 1;
  const i64 top = conv.input_offset(reader);
  const i64 row_stride = conv.input_offset({0, 0, 1, 0});
  Packed<WIDTH> window[WINDOW][SOURCES / WIDTH] = {};
#pragma unroll
  for (int row = 0; row < WINDOW; ++row) {
    if (row < ROW_TAPS - taps || static_cast<u32>(reader.h + row) >= static_cast<u32>(conv.in_h())) continue;
#pragma unroll
    for (int part = 0; part < SOURCES / WIDTH; ++part) {
      const i64 source = source_channel(channel + part * WIDTH, k) * conv.input_channel_stride();
      window[row][part] = load_packed<WIDTH>(conv.input() + (top + source + row * row_stride));
    }
  }
#pragma unroll
  for (int j = 0; j < ROW_TAPS; ++j) {
    if (j > 0 && j >= taps) break;
    const Channels weights = weights_at(conv, channel, k, {tap.d, tap.h + j * ALONG_H::TAP_STEP, tap.w});
#pragma unroll
    for (int i = 0; i < THREAD_OH; ++i) {
#pragma unroll
      for (int c = 0; c < THREAD_N; ++c) {
        const Packed<WIDTH>& part = window[i + ROW_TAPS - 1 - j][c % SOURCES / WIDTH];
        acc[i].at[c] += weights.at[c] * widen_packed<WIDTH>(part).at[c % WIDTH];
      }
    }
  }
}

__device__ __forceinline__ void gather(const Conv& conv, int channel, Pixel top, Channels (&acc)[THREAD_OH]) {
  const Readers d = ALONG_D::readers_of(top.d);
  const Readers h = ALONG_H::readers_of(top.h);
  const Readers w = ALONG_W::readers_of(top.w);
#pragma unroll 1
  for (int jd = 0; jd < d.count; ++jd) {
#pragma unroll 1
    for (int jh = 0; jh < h.count; jh += ROW_TAPS) {
#pragma unroll 1
      for (int jw = 0; jw < w.count; ++jw) {
        const Pixel reader{top.n, d.at - jd * ALONG_D::READER_STEP, h.at - jh * ALONG_H::READER_STEP,
                           w.at - jw * ALONG_W::READER_STEP};
        if (!conv.in_input({0, reader.d, 0, reader.w})) continue;
        const Tap tap{d.tap + jd * ALONG_D::TAP_STEP, h.tap + jh * ALONG_H::TAP_STEP,
                      w.tap + jw * ALONG_W::TAP_STEP};
#pragma unroll 1
        for (int k = 0; k < GROUP_IN; ++k) add_window(conv, channel, k, reader, tap, h.count - jh, acc);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_data_direct(const __grid_constant__ ConvParams params) {
  const Conv conv{params};
  const int first_channel = blockIdx.x % CHANNEL_TILES * BLOCK_N;
  const int channel = first_channel + threadIdx.x % LANES * THREAD_N;
  // The rows are cut into bands of THREAD_OH strides, and a column starts in each row of a band's first
  // stride.
  const u32 phases = smaller(STRIDE_H, conv.out_h());
  const u32 tops = phases * ((conv.out_h() - 1) / STRIDE_H / THREAD_OH + 1);
  const u64 columns = params.batch * conv.out_d() * tops * conv.out_w();
  wait_for_prior_kernel();
  release_next_kernel();
  if constexpr (STAGED) stage_filter(conv, first_channel);
  if (channel >= OUT_CHANNELS) return;

#pragma unroll 1
  for (u64 column = u64{blockIdx.x / CHANNEL_TILES} * COLUMNS + threadIdx.x / LANES; column < columns;
       column += u64{gridDim.x / CHANNEL_TILES} * COLUMNS) {
    Pixel top = columns >> 32 == 0 ? pixel_in<u32>(column, conv.out_d(), tops, conv.out_w())
                                   : pixel_in<u64>(column, conv.out_d(), tops, conv.out_w());
    const u32 row =
        static_cast<u32>(top.h) / phases * THREAD_OH * STRIDE_H + static_cast<u32>(top.h) % phases;
    if (row >= static_cast<u32>(conv.out_h())) continue;
    top.h = row;

    Channels acc[THREAD_OH] = {};
    gather(conv, channel, top, acc);

    ChannelValues per_channel[THREAD_N];
#pragma unroll
    for (int c = 0; c < THREAD_N; ++c) per_channel[c] = load_channel_values(conv, channel + c);
    const int last = (conv.out_h() - 1 - row) / STRIDE_H;
    ResultOffsets offsets = conv.offsets(top);
    const ResultOffsets step = conv.offsets({0, 0, STRIDE_H, 0});
#pragma unroll
    for (int i = 0; i < THREAD_OH; ++i) {
      if (i > last) break;
      if (i > 0) offsets = offsets + step;
      store_channels<THREAD_N>(conv, offsets, channel, acc[i].at, per_channel);
    }
  }
}
