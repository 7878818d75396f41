// The weight gradient of a grouped, channels-last convolution on mma.sync. A block loads each patch of the
// input once, and reads all taps from it.
//
// A span is SPAN_GROUPS groups, multiplied as if they were one; the sums that join two groups are dropped. A
// block computes BLOCK_M output by BLOCK_N input channels of each of its spans, of which it has several only
// if that is all of them. A warp holds WARP_M by 16 channels at every tap, and WARPS_K warps share their
// pixels.
//
// Constants: those above; BLOCK_GROUPS, THREADS, STAGES, BLOCKS_PER_SM, SHARED_BYTES; and those of
// conv_gradient/weight_patches.cuh and conv_gradient/weight_part.cuh.
#include <conv/vocabulary.cuh>

#include "common/ring.cuh"
#include "conv/lattice.cuh"
#include "conv_gradient/weight_patches.cuh"
#include "ptx/matrix.cuh"
#include "ptx/mma.cuh"

constexpr int SPANS = BLOCK_GROUPS / SPAN_GROUPS;
constexpr int WARPS_M = BLOCK_M / WARP_M;
constexpr int WARPS_N = BLOCK_N / 16;
constexpr u32 ROW_TILES = ceil_div(GROUP_OUT, BLOCK_M);
constexpr u32 COLUMN_TILES = ceil_div(GROUP_IN, BLOCK_N);

// What a pixel outside the output reads in place of the input, where an infinity would make NaN of its zero.
constexpr int ZEROS = STAGES * STAGE_BYTES;
constexpr int ZERO_BYTES = 16 * sizeof(T);

// The sums end up in the stages' place, as [WARPS_K][span][row][tap][column].
constexpr int TAP_PITCH = BLOCK_N + 4;
constexpr int ROW_PITCH = TAPS * TAP_PITCH;
constexpr int SUMS = SPANS * BLOCK_M * ROW_PITCH;

static_assert(THREADS == 32 * SPANS * WARPS_M * WARPS_N * WARPS_K && KD == 1 && STAGES >= 2);
static_assert(ZEROS + ZERO_BYTES <= SHARED_BYTES && WARPS_K * SUMS * sizeof(f32) <= SHARED_BYTES);

template <class Element>
class WarpProducts {
 public:
  // Adds a stage, which holds the tile at `corner`.
  __device__ __forceinline__ void add(const Conv& conv, u32 stage, Pixel corner) {
#pragma unroll 1
    for (u32 first = share_ * SLICE; first < SLICES * SLICE; first += WARPS_K * SLICE) {
      Vector<u32, 4> gradients[WARP_M / 16];
#pragma unroll
      for (int i = 0; i < WARP_M / 16; ++i) gradients[i] = load_gradients(stage, first, 16 * i);
      Window windows[LANE_PIXELS];
#pragma unroll
      for (int i = 0; i < LANE_PIXELS; ++i) windows[i] = window_of(conv, stage, corner, first + 4 * i);
#pragma unroll
      for (int tap = 0; tap < TAPS; ++tap) {
        const Vector<u32, 4> inputs =
            load_inputs(windows, patch_offset(tap / KW * DILATION_H, tap % KW * DILATION_W));
#pragma unroll
        for (int i = 0; i < WARP_M / 8; ++i)
          mma<Element>(acc_[tap][i / 2][i % 2], gradients[i / 2], inputs.at[i % 2 * 2],
                       inputs.at[i % 2 * 2 + 1]);
      }
    }
  }

  __device__ __forceinline__ void write(f32* sums) const {
    f32* const first =
        sums + share_ * SUMS + (span_ * BLOCK_M + row_ + lane_ / 4) * ROW_PITCH + column_ + lane_ % 4 * 2;
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
#pragma unroll
      for (int i = 0; i < WARP_M / 4; ++i) {
        const int eight = i / 2;  // Of the rows.
        const f32* const pair = acc_[tap][eight / 2][i % 2] + eight % 2 * 2;
        *reinterpret_cast<Vector<f32, 2>*>(first + 8 * eight * ROW_PITCH + tap * TAP_PITCH +
                                           i % 2 * 8) = {{pair[0], pair[1]}};
      }
    }
  }

 private:
  // `ldmatrix` transposes only 16-bit elements. A lane reads others one by one, from two pixels.
  static constexpr bool BY_MATRICES = sizeof(Element) == 2;
  static constexpr int LANE_PIXELS = BY_MATRICES ? 1 : 2;

  // Where a lane finds a pixel's input: at `first + moves * offset` for the tap at that offset.
  struct Window {
    u32 first, moves;
  };

  static __device__ u32 word_at(u32 offset) {
    return *reinterpret_cast<const u32*>(dynamic_shared() + offset);
  }

  __device__ __forceinline__ Vector<u32, 4> load_gradients(u32 stage, u32 first_pixel, int row) const {
    const u32 pixel = first_pixel + (BY_MATRICES ? lane_ / 16 * 8 + lane_ % 8 : lane_ % 4);
    const u32 channel = span_ * SPAN_GROUPS * OUT_PITCH + row_ + row + (BY_MATRICES ? lane_ & 8 : lane_ / 4);
    const u32 at = stage + pixel * GRADIENT_BYTES + channel * sizeof(Element);
    if constexpr (BY_MATRICES) return load_matrices_transposed(dynamic_shared() + at);
    return {{word_at(at), word_at(at + 32), word_at(at + 4 * GRADIENT_BYTES),
             word_at(at + 4 * GRADIENT_BYTES + 32)}};
  }

  __device__ __forceinline__ Window window_of(const Conv& conv, u32 stage, Pixel corner,
                                              u32 first_pixel) const {
    const u32 pixel = first_pixel + lane_ % (BY_MATRICES ? 16 : 4);
    const u32 own = (BY_MATRICES ? lane_ / 16 * 8 : lane_ / 4) * sizeof(Element);
    const u32 first = stage + PATCH_START + pixel / BLOCK_OW * (STRIDE_H * LINE_BYTES) +
                      pixel % BLOCK_OW * INPUT_BYTES +
                      (span_ * SPAN_GROUPS * IN_PITCH + column_) * sizeof(Element);
    const bool exists = is_output(conv, corner, pixel);
    return {(exists ? first : ZEROS) + own, exists};
  }

  static __device__ __forceinline__ Vector<u32, 4> load_inputs(const Window (&windows)[LANE_PIXELS],
                                                               u32 tap) {
    const u32 low = windows[0].first + windows[0].moves * tap;
    if constexpr (BY_MATRICES) return load_matrices_transposed(dynamic_shared() + low);
    const u32 high = windows[LANE_PIXELS - 1].first + windows[LANE_PIXELS - 1].moves * tap;
    return {{word_at(low), word_at(high), word_at(low + 32), word_at(high + 32)}};
  }

  u32 lane_ = threadIdx.x % 32;
  u32 column_ = threadIdx.x / 32 % WARPS_N * 16;
  u32 row_ = threadIdx.x / 32 / WARPS_N % WARPS_M * WARP_M;
  u32 span_ = threadIdx.x / 32 / (WARPS_N * WARPS_M) % SPANS;
  u32 share_ = threadIdx.x / 32 / (WARPS_N * WARPS_M * SPANS);  // Of the pixels.
  f32 acc_[TAPS][WARP_M / 16][2][4] = {};
};

// Adds the warps' shares, and stores the sums in the order in which they lie at their destination. A thread
// keeps its place in a row from one row to the next, and reads BATCH rows before it stores one.
__device__ __forceinline__ void store(const f32* sums, const Part& part, u32 first_group, u32 first_row,
                                      u32 first_column) {
  constexpr bool TAPS_INNERMOST = PARTS == 1 && WEIGHT::C != 1;
  constexpr int WIDTH = TAPS_INNERMOST ? 1 : common_divisor(4, GROUP_IN);
  constexpr u32 VECTORS = smaller(BLOCK_N, GROUP_IN) / WIDTH;
  constexpr u32 GROUP_ROWS = smaller(BLOCK_M, GROUP_OUT);
  constexpr u32 ROWS = BLOCK_GROUPS * GROUP_ROWS;
  constexpr u32 PLACES = TAPS * VECTORS;
  constexpr u32 BATCH = smaller<u32>(WIDTH == 1 ? 8 : 4, ceil_div(ROWS * PLACES, THREADS));
  using Sum = Vector<f32, WIDTH>;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < ceil_div(ROWS, BATCH) * PLACES; i += THREADS) {
    const u32 tap = (TAPS_INNERMOST ? i : i / VECTORS) % TAPS;
    const u32 column = (TAPS_INNERMOST ? i / TAPS : i) % VECTORS * WIDTH;
    if (GROUP_IN % (VECTORS * WIDTH) != 0 && first_column + column >= GROUP_IN) continue;
    const u32 first = i / PLACES * BATCH;
    // Where a batch lies within one group, the compiler then sees that its rows are evenly spaced.
    const auto group_of = [&](u32 j) { return (GROUP_ROWS % BATCH == 0 ? first : first + j) / GROUP_ROWS; };
    const auto row_of = [&](u32 j) { return first + j - group_of(j) * GROUP_ROWS; };
    const auto exists = [&](u32 j) {
      return (ROWS % BATCH == 0 || first + j < ROWS) &&
             (GROUPS % BLOCK_GROUPS == 0 || first_group + group_of(j) < GROUPS) &&
             (GROUP_OUT % GROUP_ROWS == 0 || first_row + row_of(j) < GROUP_OUT);
    };

    Sum totals[BATCH] = {};
#pragma unroll
    for (u32 j = 0; j < BATCH; ++j) {
      if (ROWS % BATCH != 0 && first + j >= ROWS) continue;
      const u32 in_span = group_of(j) % SPAN_GROUPS;
      const int row = group_of(j) / SPAN_GROUPS * BLOCK_M + in_span * OUT_PITCH + row_of(j);
      const f32* const from = sums + (tap * TAP_PITCH + in_span * IN_PITCH + column) + row * ROW_PITCH;
#pragma unroll
      for (int share = 0; share < WARPS_K; ++share) {
        const Sum more = *reinterpret_cast<const Sum*>(from + share * SUMS);
#pragma unroll
        for (int k = 0; k < WIDTH; ++k) totals[j].at[k] += more.at[k];
      }
    }
#pragma unroll
    for (u32 j = 0; j < BATCH; ++j) {
      const int out_channel = (first_group + group_of(j)) * GROUP_OUT + first_row + row_of(j);
      if (exists(j)) part.store(out_channel, tap, first_column + column, totals[j]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_weight_grouped(const __grid_constant__ ConvParams params, Acc* parts, i64 tiles_each, u32 longer) {
  const Conv conv{params};
  const Part part(conv, parts, tiles_each, longer);
  const u32 first_group = part.tile / COLUMN_TILES / ROW_TILES * BLOCK_GROUPS;
  const u32 first_row = part.tile / COLUMN_TILES % ROW_TILES * BLOCK_M;
  const u32 first_column = part.tile % COLUMN_TILES * BLOCK_N;
  const PatchLoader<false> gradient(conv, first_group * OUT_PITCH + first_row);
  const PatchLoader<true> input(conv, first_group * IN_PITCH + first_column);
  const u32 end = part.first + part.count;
  u8* const shared = dynamic_shared();
  const auto fetch = [&](u32 stage, u32 tile) {
    if (tile < end) {
      const Pixel corner = tile_corner(conv, tile);
      gradient.fetch(shared + stage * STAGE_BYTES, corner);
      input.fetch(shared + stage * STAGE_BYTES, corner);
    }
    copy_async_commit();
  };
  if (threadIdx.x < ZERO_BYTES / 4) reinterpret_cast<u32*>(shared + ZEROS)[threadIdx.x] = 0;
  wait_for_prior_kernel();

#pragma unroll 1
  for (u32 stage = 0; stage < STAGES - 1; ++stage) fetch(stage, part.first + stage);
  WarpProducts<T> products;
  Ring<STAGES> ring;
  u32 spent = STAGES - 1;
#pragma unroll 1
  for (u32 tile = part.first; tile < end; ++tile) {
    copy_async_wait<STAGES - 2>();
    if constexpr (sizeof(T) == 4) {
      gradient.round(shared + ring.stage * STAGE_BYTES);
      input.round(shared + ring.stage * STAGE_BYTES);
    }
    __syncthreads();
    fetch(spent, tile + STAGES - 1);
    products.add(conv, ring.stage * STAGE_BYTES, tile_corner(conv, tile));
    spent = ring.stage;
    ring.advance();
  }
  release_next_kernel();
  __syncthreads();
  products.write(reinterpret_cast<f32*>(shared));
  __syncthreads();
  store(reinterpret_cast<const f32*>(shared), part, first_group, first_row, first_column);
}
