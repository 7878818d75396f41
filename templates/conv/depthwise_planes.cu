// Convolution with one input channel a group, channels-first, on CUDA cores.
//
// A thread sums a patch of one output plane, THREAD_OH rows of THREAD_OW neighbouring columns. It keeps the
// filter in registers, and reads each input of the patch once. Threads count columns, then rows, depth and
// channels; a block stays in one image.
//
// Constants, beside those of conv/geometry.cuh:
//   THREAD_OH, THREAD_OW, WARPS, BLOCKS_PER_SM
//   STAGES       1: threads use the tensors directly. 2: a block takes BLOCK_N dense channels, which are one
//                run of memory, through shared memory both ways; so short rows still move in whole sectors
//   FILTER_ROWS  in registers at once: KH, or 1 for a large filter
//   INPUT_VECTOR, OPERAND_VECTOR, OUTPUT_VECTOR  columns in a thread's access; each divides its rows' length
//   INPUT_COPY, OUTPUT_COPY                      elements in an access to a block's run
//   FLIPPED_FILTER  whether the taps go backwards, as in a data gradient
#include <conv/vocabulary.cuh>

#include "conv/copy.cuh"
#include "conv/epilogue.cuh"
#include "conv/lattice.cuh"
#include "conv/row_window.cuh"

constexpr int THREADS = 32 * WARPS;
constexpr bool STAGED = STAGES == 2;
constexpr int IN_VOLUME = STAGED ? IN_D * IN_H * IN_W : 0;
constexpr int OUT_VOLUME = STAGED ? OUT_D * OUT_H * OUT_W : 0;

using Lines = Lattice<FILTER_ROWS, STRIDE_H, DILATION_H>;
using Accumulators = Acc[THREAD_OH][THREAD_OW];

static_assert(GROUP_IN == 1 && KH % FILTER_ROWS == 0 && (!STAGED || (GROUP_OUT == 1 && IN_W > 0)));
static_assert(THREAD_OW % OUTPUT_VECTOR == 0 && THREAD_OW % OPERAND_VECTOR == 0);

struct Patch {
  Pixel first;  // In image 0.
  int image;
  int block_channel;  // The first, if STAGED.
  int channel;
  bool exists;

  __device__ __forceinline__ explicit Patch(const Conv& conv) {
    const u32 phases = Rows::PHASES == 1 ? 1 : smaller(Rows::PHASES, conv.out_h());
    const u32 down = phases * ceil_div(ceil_div(conv.out_h(), Rows::PHASES), THREAD_OH);
    const u32 across = ceil_div(conv.out_w(), THREAD_OW);
    const u32 blocks = STAGED ? ceil_div(OUT_CHANNELS, BLOCK_N)
                              : ceil_div(OUT_CHANNELS * (conv.out_d() * down * across), THREADS);
    const u32 block = blockIdx.x % blocks;
    const Pixel at = pixel_in<u32>(threadIdx.x + (STAGED ? 0 : block * THREADS), conv.out_d(), down, across);
    image = blockIdx.x / blocks;
    block_channel = STAGED ? block * BLOCK_N : 0;
    channel = block_channel + at.n;
    exists = channel < OUT_CHANNELS && (!STAGED || at.n < BLOCK_N);
    first = {0, at.d, static_cast<int>(at.h % phases + at.h / phases * THREAD_OH * Rows::PHASES),
             at.w * THREAD_OW};
  }

  __device__ __forceinline__ bool has(const Conv& conv, int row, int column) const {
    constexpr bool WHOLE_ROWS = OUT_H > 0 && OUT_H % (THREAD_OH * Rows::PHASES) == 0;
    constexpr bool WHOLE_COLUMNS = OUT_W > 0 && OUT_W % THREAD_OW == 0;
    return (WHOLE_ROWS || first.h + row * Rows::PHASES < conv.out_h()) &&
           (WHOLE_COLUMNS || first.w + column < conv.out_w());
  }

  // The channels in the block's run.
  __device__ int channels() const {
    return OUT_CHANNELS % BLOCK_N == 0 ? BLOCK_N : smaller(BLOCK_N, OUT_CHANNELS - block_channel);
  }
};

// Some rows of one channel's filter, from a tap on.
struct Filter {
  Acc at[FILTER_ROWS][KW];

  __device__ __forceinline__ void load(const Conv& conv, int channel, Tap first) {
    if constexpr (FLIPPED_FILTER) first = {KD - 1 - first.d, KH - 1 - first.h, KW - 1};
    const T* const from = conv.weight() + weight_offset(channel, first, 0);
#pragma unroll
    for (int i = 0; i < FILTER_ROWS * KW; ++i)
      at[i / KW][i % KW] = widen(from[(FLIPPED_FILTER ? -1 : 1) * weight_offset(0, {0, i / KW, i % KW}, 0)]);
  }
};

// `corner` is the input that the patch's first output reads at the filter's first tap.
__device__ __forceinline__ void add_products(const Conv& conv, Accumulators& acc, const Filter& filter,
                                             const T* plane, Pixel corner) {
  // Not by the column's stride, which is 0 in a row of one.
  const T* const from = plane + conv.input_offset({0, corner.d, corner.h, 0}) + corner.w;
  const bool has_depth = RANK < 3 || static_cast<u32>(corner.d) < conv.in_d();
#pragma unroll
  for (int line = 0; line < Lines::inputs(THREAD_OH); ++line) {
    const int h = Lines::distance(line);
    RowWindow window;
    window.load(conv, from + conv.input_offset({0, 0, h, 0}), corner.w,
                has_depth && static_cast<u32>(corner.h + h) < conv.in_h());
#pragma unroll
    for (int kh = 0; kh < FILTER_ROWS; ++kh) {
      const int row = (line - kh) / Lines::FRESH;
      if (line < kh || (line - kh) % Lines::FRESH != 0 || row >= THREAD_OH) continue;
#pragma unroll
      for (int kw = 0; kw < KW; ++kw) {
#pragma unroll
        for (int i = 0; i < THREAD_OW; ++i) acc[row][i] += filter.at[kh][kw] * window.at[kw][i];
      }
    }
  }
}

// A pixel operand may be the output, so all of them are read before the first store.
__device__ __forceinline__ void finish_patch(const Conv& conv, const Patch& patch, Accumulators& acc,
                                             const ChannelValues& per_channel,
                                             PixelOperands::Pointers operands) {
#pragma unroll
  for (int row = 0; row < THREAD_OH; ++row) {
#pragma unroll
    for (int column = 0; column < THREAD_OW; column += OPERAND_VECTOR) {
      const auto pixels = (operands + conv.offsets({0, 0, row * Rows::PHASES, column}).operands)
                              .load<OPERAND_VECTOR, expression::PIXELS>(patch.has(conv, row, column));
#pragma unroll
      for (int i = 0; i < OPERAND_VECTOR; ++i)
        acc[row][column + i] = finish(acc[row][column + i], per_channel, pixels, i);
    }
  }
}

__device__ __forceinline__ void store_patch(const Conv& conv, const Patch& patch, const Accumulators& results,
                                            OUTPUT_T* to) {
#pragma unroll
  for (int row = 0; row < THREAD_OH; ++row) {
#pragma unroll
    for (int column = 0; column < THREAD_OW; column += OUTPUT_VECTOR) {
      Vector<Acc, OUTPUT_VECTOR> values;
#pragma unroll
      for (int i = 0; i < OUTPUT_VECTOR; ++i) values.at[i] = results[row][column + i];
      if (patch.has(conv, row, column))
        store_narrowed<OUTPUT_VECTOR>(to + conv.offsets({0, 0, row * Rows::PHASES, column}).output, values);
    }
  }
}

// Shares out a run of `count` elements, at most MOST, in pieces of WIDTH.
template <int MOST, int WIDTH, class Move>
__device__ __forceinline__ void for_each_piece(int count, Move move) {
#pragma unroll 16
  for (int first = 0; first < MOST; first += THREADS * WIDTH) {
    const int i = first + threadIdx.x * WIDTH;
    if (i < count) move(i);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_depthwise_planes(const __grid_constant__ ConvParams params) {
  const Conv conv{params};
  __builtin_assume(threadIdx.x < THREADS);
  const Patch patch(conv);
  if (!STAGED && !patch.exists) return;
  const Pixel image{patch.image, 0, 0, 0};
  const T* input = conv.input() + conv.input_offset(image);
  OUTPUT_T* const output = conv.output() + conv.offsets(image).output;
  T* const stage = reinterpret_cast<T*>(dynamic_shared());  // The input's run, and then the output's.

  wait_for_prior_kernel();
  if constexpr (STAGED) {
    const T* const run = input + i64{patch.block_channel} * IN_VOLUME;
    for_each_piece<BLOCK_N * IN_VOLUME, INPUT_COPY>(patch.channels() * IN_VOLUME, [&](int i) {
      copy_to_shared<INPUT_COPY>(reinterpret_cast<u8*>(stage + i), run + i, true);
    });
    if constexpr (HAS_ASYNC_COPY) copy_async_commit();
  }
  const int channel = patch.exists ? patch.channel : 0;
  const ChannelValues per_channel = load_channel_values(conv, channel);
  Filter filter;
  filter.load(conv, channel, {0, 0, 0});
  if constexpr (STAGED) {
    if constexpr (HAS_ASYNC_COPY) copy_async_wait<0>();
    __syncthreads();
  }

  const int own = channel - patch.block_channel;
  const ResultOffsets in_plane = conv.offsets(patch.first);
  const ResultOffsets offsets = channels_on(conv, in_plane, channel);
  Accumulators acc = {};
  if (patch.exists) {
    const T* const plane =
        STAGED ? stage + own * IN_VOLUME : input + channel / GROUP_OUT * conv.input_channel_stride();
#pragma unroll 1
    for (int row = 0; row < KD * KH; row += FILTER_ROWS) {
      const Tap tap = tap_at(row * KW);
      if (row > 0) filter.load(conv, channel, tap);
      add_products(conv, acc, filter, plane, source_of(patch.first, tap));
    }
    finish_patch(conv, patch, acc, per_channel,
                 conv.operands() + conv.offsets(image).operands + offsets.operands);
  }

  if constexpr (!STAGED) {
    store_patch(conv, patch, acc, output + offsets.output);
  } else {
    OUTPUT_T* const results = reinterpret_cast<OUTPUT_T*>(stage);
    __syncthreads();
    if (patch.exists) store_patch(conv, patch, acc, results + own * OUT_VOLUME + in_plane.output);
    __syncthreads();
    OUTPUT_T* const run = output + i64{patch.block_channel} * OUT_VOLUME;
    for_each_piece<BLOCK_N * OUT_VOLUME, OUTPUT_COPY>(patch.channels() * OUT_VOLUME, [&](int i) {
      using Piece = Bits<OUTPUT_COPY, OUTPUT_T>;
      *reinterpret_cast<Piece*>(opaque_global(run + i)) = *reinterpret_cast<const Piece*>(results + i);
    });
  }
  release_next_kernel();
}
