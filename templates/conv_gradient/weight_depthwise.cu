// The weight gradient of groups with one or a few channels, on CUDA cores.
//
// A filter is the taps that join one output channel to one input channel. A thread keeps the sums of THREAD_N
// neighbouring filters in registers, for THREAD_KH of their rows in one plane. It takes the output in patches
// of THREAD_OH x THREAD_OW, and reads each input under a patch once; patches that overlap meet in L1. A block
// has BLOCK_N filters. Its other threads take neighbouring patches, and all are added up at the end.
//
// Constants: those above, WARPS, BLOCKS_PER_SM, and those of conv_gradient/weight_part.cuh.
#include <conv/vocabulary.cuh>

#include "conv/lattice.cuh"
#include "conv_gradient/weight_part.cuh"
#include "ptx/block.cuh"
#include "ptx/predicated.cuh"

using PatchRows = Lattice<THREAD_KH, STRIDE_H, DILATION_H>;
using Channels = Vector<Acc, THREAD_N>;

constexpr int THREADS = 32 * WARPS;
constexpr int LANES = BLOCK_N / THREAD_N;
constexpr int THREAD_ROWS = THREADS / LANES;
constexpr u32 FILTERS = OUT_CHANNELS * GROUP_IN;
constexpr u32 FILTER_TILES = ceil_div(FILTERS, BLOCK_N);
constexpr int OWN_TAPS = THREAD_KH * KW;
constexpr int WINDOW = Columns::inputs(THREAD_OW);
// Whether every patch lies wholly inside the output.
constexpr bool WHOLE_ROWS = OUT_H > 0 && OUT_H % (PatchRows::PHASES * THREAD_OH) == 0;
constexpr bool WHOLE_COLUMNS = OUT_W > 0 && OUT_W % (Columns::PHASES * THREAD_OW) == 0;

static_assert(32 % LANES == 0 && KH % THREAD_KH == 0 && TILES == FILTER_TILES * (TAPS / OWN_TAPS));
static_assert(THREAD_N == 1 || (GROUP_IN == 1 && GROUP_OUT == 1 && FILTERS % THREAD_N == 0));

// How patches of LENGTH outputs cover an axis.
template <class Axis, int LENGTH>
struct Cover {
  u32 extent;

  __device__ u32 phases() const { return Axis::PHASES == 1 ? 1 : smaller<u32>(Axis::PHASES, extent); }
  __device__ u32 count() const { return phases() * ceil_div(extent, Axis::PHASES * LENGTH); }
  __device__ int start(u32 index) const {
    return index % phases() + index / phases() * LENGTH * Axis::PHASES;
  }
};

__device__ __forceinline__ Channels read(const T* from, bool valid) {
  const Raw<THREAD_N> raw = raw_or_zeros<THREAD_N>(from, valid);
  return load_widened<THREAD_N>(reinterpret_cast<const T*>(&raw));
}

// `output` and `input` point to the thread's channels.
__device__ __forceinline__ void add_patch(Channels (&acc)[OWN_TAPS], const Conv& conv, const T* output,
                                          const T* input, Pixel first, Tap first_tap) {
  const auto has_output = [&](int y, int x) {
    return (WHOLE_ROWS || first.h + y * PatchRows::PHASES < conv.out_h()) &
           (WHOLE_COLUMNS || first.w + x * Columns::PHASES < conv.out_w());
  };
  output += conv.offsets(first).output;
  Channels patch[THREAD_OH][THREAD_OW];
#pragma unroll
  for (int i = 0; i < THREAD_OH * THREAD_OW; ++i) {
    const int y = i / THREAD_OW;
    const int x = i % THREAD_OW;
    patch[y][x] = read(output + conv.offsets({0, 0, y * PatchRows::PHASES, x * Columns::PHASES}).output,
                       has_output(y, x));
  }

  const Pixel corner = source_of(first, first_tap);
  input += conv.input_offset(corner);
  const bool has_plane = RANK < 3 || static_cast<u32>(corner.d) < static_cast<u32>(conv.in_d());
#pragma unroll
  for (int line = 0; line < PatchRows::inputs(THREAD_OH); ++line) {
    const int h = PatchRows::distance(line);
    const bool has_line = has_plane & (static_cast<u32>(corner.h + h) < static_cast<u32>(conv.in_h()));
    Channels window[WINDOW];
#pragma unroll
    for (int i = 0; i < WINDOW; ++i) {
      const int w = Columns::distance(i);
      window[i] = read(input + conv.input_offset({0, 0, h, w}),
                       has_line & (static_cast<u32>(corner.w + w) < static_cast<u32>(conv.in_w())));
    }
#pragma unroll
    for (int i = 0; i < THREAD_OH * THREAD_OW; ++i) {
      const int y = i / THREAD_OW;
      const int x = i % THREAD_OW;
      const int kh = line - y * PatchRows::FRESH;
      if (kh < 0 || kh >= THREAD_KH) continue;
#pragma unroll
      for (int kw = 0; kw < KW; ++kw) {
#pragma unroll
        for (int c = 0; c < THREAD_N; ++c) {
          Acc& sum = acc[kh * KW + kw].at[c];
          const Acc seen = window[x * Columns::FRESH + kw].at[c];
          // The zero of an output past the edge would turn an infinite input into NaN.
          if constexpr (WHOLE_ROWS && WHOLE_COLUMNS) {
            sum += patch[y][x].at[c] * seen;
          } else {
            add_product_if(has_output(y, x), sum, patch[y][x].at[c], seen);
          }
        }
      }
    }
  }
}

// Adds up the block's seats: within each warp, then through `[warp][tap][filter]` in shared memory.
__device__ __forceinline__ void store(Channels (&acc)[OWN_TAPS], const Part& part, u32 first_filter,
                                      int first_tap) {
  constexpr int COUNT = OWN_TAPS * BLOCK_N;
  Acc* const shared = reinterpret_cast<Acc*>(dynamic_shared());
#pragma unroll
  for (int i = 0; i < OWN_TAPS * THREAD_N; ++i) {
    Acc sum = acc[i / THREAD_N].at[i % THREAD_N];
#pragma unroll
    for (int apart = LANES; apart < 32; apart *= 2) sum += __shfl_xor_sync(0xffffffff, sum, apart);
    if (threadIdx.x % 32 < LANES)
      shared[threadIdx.x / 32 * COUNT + i / THREAD_N * BLOCK_N + threadIdx.x % 32 * THREAD_N + i % THREAD_N] =
          sum;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < COUNT; i += THREADS) {
    const int tap = i % OWN_TAPS;
    const int own_filter = i / OWN_TAPS;
    Acc sum = 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) sum += shared[warp * COUNT + tap * BLOCK_N + own_filter];
    const u32 filter = first_filter + own_filter;
    if (filter < FILTERS) part.store<1>(filter / GROUP_IN, first_tap + tap, filter % GROUP_IN, {{sum}});
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_weight_depthwise(const __grid_constant__ ConvParams params, Acc* parts, i64 rounds_each,
                          u32 longer) {
  const Conv conv{params};
  const Part part(conv, parts, rounds_each, longer);
  const u32 first_filter = part.tile % FILTER_TILES * BLOCK_N;
  const int first_tap = part.tile / FILTER_TILES * OWN_TAPS;
  const u32 filter = first_filter + threadIdx.x % LANES * THREAD_N;
  const u32 out_channel = filter / GROUP_IN;
  const T* output = conv.output() + out_channel * conv.output_channel_stride();
  const T* input =
      conv.input() + (out_channel / GROUP_OUT * GROUP_IN + filter % GROUP_IN) * conv.input_channel_stride();

  const Cover<PatchRows, THREAD_OH> down{static_cast<u32>(conv.out_h())};
  const Cover<Columns, THREAD_OW> across{static_cast<u32>(conv.out_w())};
  // In a round, each thread takes one patch.
  const u32 patches = params.batch * conv.out_d() * down.count() * across.count();
  const u32 end = filter < FILTERS ? smaller<u32>(patches, (part.first + part.count) * THREAD_ROWS) : 0;
  wait_for_prior_kernel();

  Channels acc[OWN_TAPS] = {};
#pragma unroll 1
  for (u32 patch = part.first * THREAD_ROWS + threadIdx.x / LANES; patch < end; patch += THREAD_ROWS) {
    Pixel first = pixel_in<u32>(patch, conv.out_d(), down.count(), across.count());
    first.h = down.start(first.h);
    first.w = across.start(first.w);
    add_patch(acc, conv, output, input, first, tap_at(first_tap));
  }
  release_next_kernel();
  store(acc, part, first_filter, first_tap);
}
