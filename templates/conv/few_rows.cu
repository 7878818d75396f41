// A 1x1 convolution of few pixels, or a linear layer of few rows, on CUDA cores. Its time is that of one trip
// to memory, so the weights are spread over many threads, and each starts all its loads before it waits.
//
// LANES neighbouring threads share the reduction of THREAD_M rows by THREAD_N output channels. The i-th of
// them then finishes and stores the i-th of those results.
//
// Constants: those of conv/geometry.cuh; the three above; WARPS; and
//   WIDTH   input channels in one load
//   RUN     output channels in one load, where those are neighbours instead
//   UNROLL  loads of each row and each filter that a thread has in flight
#include <conv/vocabulary.cuh>

#include "conv/epilogue.cuh"
#include "conv/packed.cuh"
#include "ptx/block.cuh"

constexpr int THREADS = 32 * WARPS;
constexpr int RESULTS = THREAD_M * THREAD_N;
constexpr int WARP_LANES = smaller(LANES, 32);
constexpr int CHANNEL_TILES = ceil_div(OUT_CHANNELS, THREAD_N);
constexpr int VECTORS = IN_CHANNELS / WIDTH;

static_assert(THREADS % LANES == 0 && RESULTS <= WARP_LANES && IN_CHANNELS % WIDTH == 0);
static_assert((RUN == 1 || WIDTH == 1) && THREAD_N % RUN == 0 && OUT_CHANNELS % RUN == 0);

// A thread's share of the products. Rows and channels past the last repeat the last.
__device__ __forceinline__ void multiply(const Conv& conv, u32 first_row, int first_channel,
                                         Acc (&sums)[RESULTS]) {
  const int lane = threadIdx.x % LANES;
  const i64 input_step = WIDTH * conv.input_channel_stride();
  constexpr i64 WEIGHT_STEP = WIDTH * WEIGHT::C;
  const T* rows[THREAD_M];
  const T* filters[THREAD_N / RUN];
#pragma unroll
  for (int m = 0; m < THREAD_M; ++m) {
    const u32 row = smaller(first_row + m, static_cast<u32>(conv.pixels()) - 1);
    rows[m] = conv.input() + conv.input_offset(conv.pixel(row)) + lane * input_step;
  }
#pragma unroll
  for (int n = 0; n < THREAD_N / RUN; ++n)
    filters[n] = conv.weight() + smaller(first_channel + n * RUN, OUT_CHANNELS - RUN) * WEIGHT::OUTER +
                 lane * WEIGHT_STEP;

#pragma unroll 1
  for (int first = 0; first < VECTORS; first += UNROLL * LANES) {
    Packed<WIDTH * RUN> weights[UNROLL][THREAD_N / RUN] = {};
    Packed<WIDTH> inputs[UNROLL][THREAD_M] = {};
#pragma unroll
    for (int turn = 0; turn < UNROLL; ++turn) {
      const int vector = first + turn * LANES;
      if (VECTORS % (UNROLL * LANES) != 0 && vector + lane >= VECTORS) continue;
#pragma unroll
      for (int n = 0; n < THREAD_N / RUN; ++n)
        weights[turn][n] = load_packed<WIDTH * RUN>(filters[n] + vector * WEIGHT_STEP);
#pragma unroll
      for (int m = 0; m < THREAD_M; ++m) inputs[turn][m] = load_packed<WIDTH>(rows[m] + vector * input_step);
    }
#pragma unroll
    for (int turn = 0; turn < UNROLL; ++turn) {
#pragma unroll
      for (int i = 0; i < RESULTS; ++i) {
        const Vector<Acc, WIDTH> x = widen_packed<WIDTH>(inputs[turn][i / THREAD_N]);
        const auto w = widen_packed<WIDTH * RUN>(weights[turn][i % THREAD_N / RUN]);
#pragma unroll
        for (int c = 0; c < WIDTH; ++c) sums[i] += x.at[c] * w.at[c + i % RUN];
      }
    }
  }
}

// The i-th of the LANES gets the total of their i-th sums. The whole block calls this.
__device__ __forceinline__ Acc add_lanes(Acc (&sums)[RESULTS]) {
  Acc total = 0;
#pragma unroll
  for (int i = 0; i < RESULTS; ++i) {
#pragma unroll
    for (int apart = 1; apart < WARP_LANES; apart *= 2)
      sums[i] += __shfl_xor_sync(0xffffffff, sums[i], apart);
    if (threadIdx.x % WARP_LANES == i) total = sums[i];
  }
  if constexpr (LANES > 32) {
    Acc* const of_thread = reinterpret_cast<Acc*>(dynamic_shared()) + threadIdx.x;
    *of_thread = total;
    __syncthreads();
    if (threadIdx.x % LANES < RESULTS) {
#pragma unroll
      for (int lane = 32; lane < LANES; lane += 32) total += of_thread[lane];
    }
  }
  return total;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    conv_few_rows(const __grid_constant__ ConvParams params) {
  const Conv conv{params};
  const u32 tile = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES;
  const u32 first_row = tile / CHANNEL_TILES * THREAD_M;
  const int first_channel = tile % CHANNEL_TILES * THREAD_N;

  const int lane = threadIdx.x % LANES;
  const u32 row = first_row + lane / THREAD_N;
  const int channel = first_channel + lane % THREAD_N;
  const bool has_result = lane < RESULTS && row < static_cast<u32>(conv.pixels()) && channel < OUT_CHANNELS;
  const ResultOffsets offsets =
      has_result ? channels_on(conv, conv.offsets_at(row), channel) : ResultOffsets{};
  wait_for_prior_kernel();

  // The epilogue's operands travel with the first weights. ptxas moves no load past the release, and would
  // otherwise put these behind the products.
  const expression::LoadedChannel<ChannelValues> per_channel(params.operands,
                                                             smaller(channel, OUT_CHANNELS - 1));
  const auto per_pixel = (conv.operands() + offsets.operands).start_load<1, expression::CHANNELS>(has_result);
  release_next_kernel();
  Acc sums[RESULTS] = {};
  multiply(conv, first_row, first_channel, sums);
  const Acc result = finish(add_lanes(sums), per_channel.widened(), per_pixel.widened(), 0);
  if (has_result) write_channels<1, true>(conv, offsets, channel, &result);
}
