// Convolution of few input channels on wgmma (sm_90a), for f16, bf16 and TF32 in any layout.
//
// A block keeps the filters of BLOCK_N channels in shared memory, and takes every gridDim.x-th tile of
// BLOCK_OH x BLOCK_OW output pixels. The input under a tile is copied as it lies, STAGES - 1 tiles ahead. A
// warp gathers the windows of a segment, 16 pixels of one row, into registers, and stores its results from
// registers too.
//
// Constants, beside those of conv/stem_patch.cuh and conv/stem_operands.cuh:
//   WARPGROUPS, BLOCKS_PER_SM
//   PIXEL_PAIRS   whether two neighbouring pixels of an output channel are one access
//   BURST         the products whose left operands are in registers together
#include <conv/vocabulary.cuh>

#include "conv/epilogue.cuh"
#include "conv/stem_operands.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/wgmma_registers.cuh"

constexpr int ROW_SEGMENTS = BLOCK_OW / 16;
constexpr int SEGMENTS = BLOCK_OH * ROW_SEGMENTS;
// From a lane's first pixel to its second.
constexpr int PIXELS_APART = PIXEL_PAIRS ? 1 : 8;
constexpr int WINDOW_STEP_BYTES = STRIDE_W * PIXEL_ELEMENTS * sizeof(T);

static_assert(BLOCK_OW % 16 == 0 && SEGMENTS % WARPS == 0 && BLOCK_N % WARPS == 0 && STAGES >= 2);

using Accumulators = f32[BLOCK_N / 2];

// The whole warpgroup calls it.
__device__ __forceinline__ void multiply(Accumulators& acc, const Windows& windows, const u8* window,
                                         u64 filter) {
#pragma unroll
  for (int first = 0; first < STEPS; first += BURST) {
    Vector<u32, 4> fragments[BURST];
#pragma unroll
    for (int i = 0; i < BURST; ++i) {
      if (first + i < STEPS)
        fragments[i] = windows.fragment<PIXELS_APART * WINDOW_STEP_BYTES>(window, first + i);
    }
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < BURST; ++i) {
      const int step = first + i;
      if (step >= STEPS) break;
      wgmma<T, BLOCK_N>(acc, fragments[i], filter + (step / 4 * PANEL_BYTES + step % 4 * 32) / 16, step > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    wgmma_pin(acc);
  }
}

// A lane's share of the epilogue: a quarter of the block's channels, at two pixels of each segment.
class SegmentWriter {
 public:
  __device__ __forceinline__ SegmentWriter(const Conv& conv, int first_channel)
      : conv_(conv), channel_(first_channel + threadIdx.x % 4 * CHANNEL_RUN) {
#pragma unroll
    for (int i = 0; i < OWN; ++i) per_channel_[i] = load_channel_values(conv, channel_ + distance(i));
  }

  // Where the lane's first channel lies.
  __device__ __forceinline__ ResultOffsets offsets(Pixel pixel) const {
    return channels_on(conv_, conv_.offsets(pixel), channel_);
  }

  // `offsets` is that of the first pixel, whose row has `columns` from there on.
  __device__ __forceinline__ void store(const Accumulators& acc, ResultOffsets offsets, int columns) const {
    if constexpr (PIXEL_PAIRS) {
      if (columns > 0) store_pairs(acc, offsets);
    } else {
      if (columns > 0) store_pixel(acc, 0, offsets);
      if (columns > PIXELS_APART) store_pixel(acc, 1, moved(offsets, 0, PIXELS_APART));
    }
  }

  __device__ __forceinline__ ResultOffsets moved(ResultOffsets offsets, int rows, int columns) const {
    return offsets + conv_.offsets({0, 0, rows, columns});
  }

 private:
  static constexpr int OWN = BLOCK_N / 4;
  static constexpr bool WHOLE = OUT_CHANNELS % BLOCK_N == 0;

  // From the lane's first channel to its i-th.
  static __device__ constexpr int distance(int i) {
    return i / CHANNEL_RUN * 4 * CHANNEL_RUN + i % CHANNEL_RUN;
  }
  static __device__ constexpr int sum_index(int i, int pixel) { return i / 2 * 4 + pixel * 2 + i % 2; }

  __device__ __forceinline__ void store_pixel(const Accumulators& acc, int pixel,
                                              ResultOffsets offsets) const {
    f32 values[OWN];
#pragma unroll
    for (int i = 0; i < OWN; ++i) values[i] = acc[sum_index(i, pixel)];
      // A pixel operand may be the output, so no load would start before an earlier store.
#pragma unroll
    for (int i = 0; i < OWN; i += CHANNEL_RUN) {
      finish_channels<CHANNEL_RUN, WHOLE>(conv_, channels_on(conv_, offsets, distance(i)),
                                          channel_ + distance(i), values + i, per_channel_ + i);
    }
#pragma unroll
    for (int i = 0; i < OWN; i += CHANNEL_RUN) {
      write_channels<CHANNEL_RUN, WHOLE>(conv_, channels_on(conv_, offsets, distance(i)),
                                         channel_ + distance(i), values + i);
    }
  }

  __device__ __forceinline__ void store_pairs(const Accumulators& acc, ResultOffsets offsets) const {
    const auto exists = [&](int i) { return WHOLE || channel_ + distance(i) < OUT_CHANNELS; };
    Vector<f32, 2> pairs[OWN];
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
      PixelOperands::Values<2> pixels{};
      if (HAS_PIXEL_OPERANDS && exists(i))
        pixels = (conv_.operands() + channels_on(conv_, offsets, distance(i)).operands)
                     .load<2, expression::PIXELS>();
#pragma unroll
      for (int pixel = 0; pixel < 2; ++pixel)
        pairs[i].at[pixel] = finish(acc[sum_index(i, pixel)], per_channel_[i], pixels, pixel);
    }
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
      OUTPUT_T* const to = conv_.output() + channels_on(conv_, offsets, distance(i)).output;
      if (exists(i)) store_narrowed<2>(sizeof(OUTPUT_T) > 2 ? opaque_global(to) : to, pairs[i]);
    }
  }

  const Conv& conv_;
  int channel_;
  ChannelValues per_channel_[OWN];
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_stem(const __grid_constant__ ConvParams params, const u32 tiles) {
  const Conv conv{params};
  u8* const filter = dynamic_shared();
  u8* const patches = filter + FILTER_BYTES;
  const int first_channel = OUT_CHANNELS <= BLOCK_N ? 0 : blockIdx.y * BLOCK_N;
  const auto corner_of = [&](u32 tile) {
    const Pixel at =
        pixel_in<u32>(tile, conv.out_d(), ceil_div(conv.out_h(), BLOCK_OH), ceil_div(conv.out_w(), BLOCK_OW));
    return Pixel{at.n, at.d, at.h * BLOCK_OH, at.w * BLOCK_OW};
  };
  const auto prefetch = [&](u32 tile, u32 stage) {
    if (tile < tiles) load_patch(conv, corner_of(tile), patches + stage * PATCH_BYTES);
    copy_async_commit();
  };
  const Windows windows;

  wait_for_prior_kernel();
#pragma unroll 1
  for (u32 stage = 0; stage < STAGES - 1; ++stage) prefetch(blockIdx.x + stage * gridDim.x, stage);
  const SegmentWriter writer(conv, first_channel);
  load_filter(conv, first_channel, filter);
  fence_async_shared();

  const u64 descriptor = Swizzled<128>::descriptor(filter);
  const int own_column = threadIdx.x % 32 / 4 * (PIXEL_PAIRS ? 2 : 1);
  Accumulators acc = {};
  u32 stage = 0;
#pragma unroll 1
  for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    if (tile + gridDim.x >= tiles) release_next_kernel();
    copy_async_wait<STAGES - 2>();
    __syncthreads();
    prefetch(tile + (STAGES - 1) * gridDim.x, (stage == 0 ? STAGES : stage) - 1);

    const Pixel corner = corner_of(tile);
    const ResultOffsets offsets = writer.offsets({corner.n, corner.d, corner.h, corner.w + own_column});
    const int rows = conv.out_h() - corner.h;
    const int columns = conv.out_w() - corner.w - own_column;
    const u8* const first_window = patches + stage * PATCH_BYTES + own_column * WINDOW_STEP_BYTES;
#pragma unroll 1
    for (u32 turn = 0; turn < SEGMENTS / WARPS; ++turn) {
      constexpr bool FILLS_ROWS = OUT_H > 0 && OUT_H % BLOCK_OH == 0;
      constexpr bool FILLS_COLUMNS = OUT_W > 0 && OUT_W % BLOCK_OW == 0;
      const u32 segment = turn * WARPS + threadIdx.x / 32;
      const int row = segment / ROW_SEGMENTS;
      const int column = segment % ROW_SEGMENTS * 16;
      multiply(acc, windows, first_window + row * STRIDE_H * LINE_BYTES + column * WINDOW_STEP_BYTES,
               descriptor);
      if (FILLS_ROWS || row < rows)
        writer.store(acc, writer.moved(offsets, row, column), FILLS_COLUMNS ? 16 : columns - column);
    }
    stage = stage + 1 == STAGES ? 0 : stage + 1;
  }
}
