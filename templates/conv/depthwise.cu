// Depthwise convolution, channels-last, on CUDA cores.
//
// A block walks down one strip of the output: see conv/strip.cuh, which lists the other constants. A thread
// owns THREAD_N channels of THREAD_OW neighbouring columns, and keeps their filter and the sums of all open
// rows in registers. So it reads and converts each input of its window once, whatever the filter's height.
//   BRANCHES  whether a filter row is enough work to branch around where its output lies outside the strip
//   FLIPPED_FILTER  whether the taps go backwards, as in a data gradient
//   HAS_MEAN  whether it adds up its results for conv/mean.cuh, where each strip of an image is a part
#include <conv/vocabulary.cuh>

#include "conv/epilogue.cuh"
#include "conv/mean.cuh"
#include "conv/strip.cuh"

constexpr int LANES = BLOCK_N / THREAD_N;
constexpr int WINDOW = Columns::inputs(THREAD_OW);
// A thread's columns inside the image are a multiple of this many.
constexpr int COLUMN_UNIT = OUT_W > 0 && Columns::PHASES == 1
                                ? common_divisor(THREAD_OW, common_divisor(BLOCK_OW, OUT_W))
                                : 1;

static_assert(GROUP_IN == 1 && BLOCK_N % THREAD_N == 0 && THREADS == LANES * (PADDED_OW / THREAD_OW));

using Channels = Vector<Acc, THREAD_N>;

struct RowAccumulators {
  Channels column[THREAD_OW];
};

__device__ __forceinline__ void add_lines(RowAccumulators& acc, int ahead, const Channels (&filter)[TAPS],
                                          const Channels (&window)[LINES][WINDOW]) {
#pragma unroll
  for (int line = 0; line < LINES; ++line) {
    const int row = filter_row(line, ahead);
    if (row < 0) continue;
#pragma unroll
    for (int kw = 0; kw < KW; ++kw) {
#pragma unroll
      for (int c = 0; c < THREAD_N; ++c) {
#pragma unroll
        for (int i = 0; i < THREAD_OW; ++i) {
          acc.column[i].at[c] += filter[row * KW + kw].at[c] * window[line][i * Columns::FRESH + kw].at[c];
        }
      }
    }
  }
}

__device__ __forceinline__ void store_strip_sums(const Conv& conv, const MeanParams& mean, const Strip& strip,
                                                 const Channels& sums) {
  static_assert(THREADS * sizeof(Channels) <= RING_BYTES);
  const u32 part = blockIdx.x / ceil_div(OUT_CHANNELS, BLOCK_N) - strip.first.n * mean.parts;
  __syncthreads();
  store_sums<LANES, THREADS>(conv, mean, sums, strip.first.n, part, mean.parts, strip.channel);
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_depthwise(const __grid_constant__ ConvParams params, const StripGrid grid,
                   const __grid_constant__ MeanParams mean) {
  const Conv conv{params};
  const Strip strip(conv, grid);
  if (strip.empty()) {
    if constexpr (HAS_MEAN) {
      wait_for_prior_kernel();
      store_strip_sums(conv, mean, strip, {});
    }
    return;
  }
  const int own_channel = threadIdx.x % LANES * THREAD_N;
  const int own_column = threadIdx.x / LANES * THREAD_OW;
  const int channel = strip.channel + own_channel;
  if constexpr (OUT_CHANNELS % BLOCK_N == 0) __builtin_assume(channel <= OUT_CHANNELS - THREAD_N);
  ResultOffsets offsets = conv.offsets(strip.pixel(0, own_column));

  StripLoader loader(conv, strip, grid);
  ChannelValues per_channel[THREAD_N];
#pragma unroll
  for (int c = 0; c < THREAD_N; ++c) per_channel[c] = load_channel_values(conv, channel + c);
  const T* const weights = loader.filter() + own_channel * TAPS;
  Channels filter[TAPS];
#pragma unroll
  for (int i = 0; i < THREAD_N * TAPS; ++i) {
    const Channels neighbours = load_widened<THREAD_N>(weights + i / THREAD_N * THREAD_N);
    filter[FLIPPED_FILTER ? TAPS - 1 - i % TAPS : i % TAPS].at[i / TAPS] = neighbours.at[i % THREAD_N];
  }

  // The sums of the next rows to finish; the last stays zero.
  RowAccumulators open[OPEN_ROWS] = {};
  Channels sums{};
#pragma unroll 1
  for (int step = strip.first_step; step < strip.steps; ++step) {
    const u8* const stage =
        loader.next() + own_column * Columns::FRESH * PIXEL_BYTES + own_channel * sizeof(T);
    Channels window[LINES][WINDOW];
#pragma unroll
    for (int line = 0; line < LINES; ++line) {
#pragma unroll
      for (int i = 0; i < WINDOW; ++i) {
        window[line][i] =
            load_widened<THREAD_N>(reinterpret_cast<const T*>(stage + line * LINE_BYTES + i * PIXEL_BYTES));
      }
    }

    if (step >= 0) {
      RowAccumulators finished = open[0];
      add_lines(finished, 0, filter, window);
      const int columns = strip.columns(step) - own_column;
#pragma unroll
      for (int i = 0; i < THREAD_OW; ++i) {
        if (i % COLUMN_UNIT == 0 && i >= columns) break;
        Channels& results = finished.column[i];
        const ResultOffsets own = channels_on(conv, moved(conv, offsets, 0, i), channel);
        finish_channels<THREAD_N>(conv, own, channel, results.at, per_channel);
        write_channels<THREAD_N>(conv, own, channel, results.at);
#pragma unroll
        for (int c = 0; c < THREAD_N; ++c) sums.at[c] += results.at[c];
      }
      offsets = moved(conv, offsets, 1, 0);
    }

    // A row's first product moves it one place up, so the loop needs neither copies nor unrolling.
#pragma unroll
    for (int ahead = 1; ahead < OPEN_ROWS; ++ahead) {
      if (BRANCHES && static_cast<u32>(step + ahead) >= static_cast<u32>(strip.steps)) continue;
      open[ahead - 1] = open[ahead];
      add_lines(open[ahead - 1], ahead, filter, window);
    }
  }
  release_next_kernel();
  if constexpr (HAS_MEAN) store_strip_sums(conv, mean, strip, sums);
}
