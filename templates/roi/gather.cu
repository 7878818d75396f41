// RoI pool or RoI align on features whose channels are neighbours in memory: the input, or roi/pack.cu's
// copy.
//
// Constants: those of roi/geometry.cuh, roi/input_strides.cuh and roi/slab_writer.cuh; ARGMAX; UNROLL, the
// pixels of a row that a thread has in flight; SLAB_STRIDE, or -1 where it is passed; SMALL_IMAGE, if an
// image spans under 2^32 elements; {OUTPUT,ARGMAX}_STRIDE_{N,C,H,W};
// {OUTPUT,ARGMAX}_{STAGED,WIDE}; ROW_TAPS, COLUMN_TAPS and SPARE_TAPS, the room for RoI align's weights;
// SHARED_BYTES.
//
// Block (x, y) has box x and the y-th slab of BLOCK_C channels, so the blocks that run together share one
// slab in the L2 cache. A few threads work out the geometry. Then LANES neighbouring threads share a bin and
// its loop bounds, and each reads VECTOR channels of a pixel at once.
#include <common/types.cuh>

#include "ptx/block.cuh"
#include "roi/input_strides.cuh"
#include "roi/maxima.cuh"
#include "roi/slab_writer.cuh"

using OutputWriter = SlabWriter<T, OUTPUT_STRIDE_N, OUTPUT_STRIDE_C, OUTPUT_STRIDE_H, OUTPUT_STRIDE_W,
                                OUTPUT_STAGED, OUTPUT_WIDE>;
using ArgmaxWriter = SlabWriter<i32, ARGMAX_STRIDE_N, ARGMAX_STRIDE_C, ARGMAX_STRIDE_H, ARGMAX_STRIDE_W,
                                ARGMAX_STAGED, ARGMAX_WIDE>;
using Pixel = Bits<T, VECTOR>;

// Within one image, in units of `Pixel`. In 32 bits an address takes fewer instructions and registers.
using Offset = Choose<SMALL_IMAGE, u32, i64>;
constexpr Offset PIXEL_STEP = static_cast<Offset>(INPUT_STRIDE_W / VECTOR);

// The rows of bins come before the columns. A span counts pixels in RoI pool, and `taps` in RoI align.
struct Tables {
  Tap taps[larger(ROW_TAPS + COLUMN_TAPS, 1)];
  Span spans[POOLED_H + POOLED_W];
  int image;
};

static_assert(BLOCK_C % VECTOR == 0 && THREADS % LANES == 0);
static_assert(OutputWriter::SHARED_BYTES + ArgmaxWriter::SHARED_BYTES + sizeof(Tables) <= SHARED_BYTES);

// Lists the pixels that a bin's samples touch, each once with the sum of its weights, from `taps[room]` on.
// Adaptive bins have no fixed length, but they ascend and barely overlap, so each starts at its first pixel.
__device__ __forceinline__ Span list_taps(const Side& side, int bin, Tap* taps, int room) {
  Span span{room + bin * (ADAPTIVE ? SPARE_TAPS : 2 * SAMPLING_RATIO), 0};
  Tap older{-1, 0};
  Tap newer{-1, 0};
  const auto add = [&](Tap tap) {
    if (tap.pixel == older.pixel) {
      older.weight += tap.weight;
    } else if (tap.pixel == newer.pixel) {
      newer.weight += tap.weight;
    } else {
      if (ADAPTIVE && span.count == 0) span.first += tap.pixel;
      if (span.count >= 2) taps[span.first + span.count - 2] = older;
      older = newer;
      newer = tap;
      ++span.count;
    }
  };
  Samples(side, bin).for_each([&](Tap low, Tap high) {
    add(low);
    add(high);
  });
  if (span.count >= 2) taps[span.first + span.count - 2] = older;
  if (span.count >= 1) taps[span.first + span.count - 1] = newer;
  return span;
}

__device__ __forceinline__ void fill_tables(Tables& tables, const Real* rois, int batch, Extents extents) {
#pragma unroll 1
  for (int entry = threadIdx.x; entry < POOLED_H + POOLED_W; entry += THREADS) {
    const Box box = read_box(rois, blockIdx.x, batch, extents);
    const bool is_row = entry < POOLED_H;
    const Side side = is_row ? Side(box.rows) : Side(box.columns);
    const int bin = is_row ? entry : entry - POOLED_H;
    tables.spans[entry] =
        POOL ? pooled_span(side, bin) : list_taps(side, bin, tables.taps, is_row ? 0 : ROW_TAPS);
    if (entry == 0) tables.image = box.image;
  }
}

// The compiler would divide a number this small in 16 bits, which takes a dozen instructions.
__device__ __forceinline__ u32 row_of(u32 bin) {
  if constexpr (POOLED_W == 1 || static_cast<u64>(BINS) * POOLED_W >= u64{1} << 32) {
    return bin / POOLED_W;
  } else {
    return __umulhi(bin, static_cast<u32>(ceil_div(u64{1} << 32, POOLED_W)));
  }
}

__device__ __forceinline__ Vector<Real, VECTOR> widened(const Pixel& pixel) {
  const auto stored = bits_as<Vector<T, VECTOR>>(pixel);
  Vector<Real, VECTOR> values;
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) values.at[i] = widen(stored.at[i]);
  return values;
}

__device__ __forceinline__ Vector<T, VECTOR> narrowed(const Vector<Real, VECTOR>& values) {
  Vector<T, VECTOR> stored;
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) stored.at[i] = narrow<T>(values.at[i]);
  return stored;
}

__device__ __forceinline__ Maxima<VECTOR> pool_bin(const Pixel* image, Offset row_step, int width, Span rows,
                                                   Span columns) {
  Maxima<VECTOR> maxima(rows, columns);
  const Pixel* row = image + (rows.first * row_step + columns.first * PIXEL_STEP);
  u32 row_index = static_cast<u32>(rows.first) * width + columns.first;
#pragma unroll 1
  for (int y = columns.count > 0 ? rows.count : 0; y > 0; --y, row += row_step, row_index += width) {
    int x = 0;
#pragma unroll 1
    do {
      const Pixel* from = row + x * PIXEL_STEP;
      const int left = columns.count - x;
      Pixel pixels[UNROLL];
#pragma unroll
      for (int j = 0; j < UNROLL; ++j) {
        if (j == 0 || j < left) pixels[j] = from[j * i64{PIXEL_STEP}];
      }
#pragma unroll
      for (int j = 0; j < UNROLL; ++j) {
        if (j == 0 || j < left) maxima.offer(widened(pixels[j]), row_index + x + j);
      }
      x += UNROLL;
    } while (x < columns.count);
  }
  return maxima;
}

__device__ __forceinline__ Vector<Real, VECTOR> align_bin(const Pixel* image, Offset row_step,
                                                          const Tap* taps, Span rows, Span columns) {
  Vector<Real, VECTOR> sums{};
#pragma unroll 1
  for (int x = 0; x < columns.count; x += UNROLL) {
    const int left = columns.count - x;
    Tap across[UNROLL];
#pragma unroll
    for (int j = 0; j < UNROLL; ++j) {
      if (j == 0 || j < left) across[j] = taps[columns.first + x + j];
    }
#pragma unroll 1
    for (int y = 0; y < rows.count; ++y) {
      const Tap down = taps[rows.first + y];
      Pixel pixels[UNROLL];
#pragma unroll
      for (int j = 0; j < UNROLL; ++j) {
        if (j == 0 || j < left) pixels[j] = image[down.pixel * row_step + across[j].pixel * PIXEL_STEP];
      }
#pragma unroll
      for (int j = 0; j < UNROLL; ++j) {
        if (j > 0 && j >= left) continue;
        const Vector<Real, VECTOR> values = widened(pixels[j]);
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) sums.at[i] += down.weight * across[j].weight * values.at[i];
      }
    }
  }
  return sums;
}

// Left to itself, ptxas saves a few registers by spilling, or by waiting for one load before the next.
constexpr int LEAST_BLOCKS = smaller(1024 / THREADS, 16);

extern "C" __global__ void __launch_bounds__(THREADS, LEAST_BLOCKS)
    roi_gather(const T* features, const Real* rois, T* output, i32* argmax, int batch, Extents extents,
               InputStrides strides, i64 passed_slab_stride) {
  u8* const output_stage = dynamic_shared();
  u8* const argmax_stage = output_stage + OutputWriter::SHARED_BYTES;
  Tables& tables = *reinterpret_cast<Tables*>(argmax_stage + ArgmaxWriter::SHARED_BYTES);
  const int first_channel = blockIdx.y * BLOCK_C;
  const OutputWriter output_writer(output, output_stage, blockIdx.x, first_channel);
  const ArgmaxWriter argmax_writer(argmax, argmax_stage, blockIdx.x, first_channel);

  wait_for_prior_kernel();
  release_next_kernel();
  fill_tables(tables, rois, batch, extents);
  __syncthreads();

  const int lane = threadIdx.x % LANES;
  if (CHANNELS % BLOCK_C == 0 || first_channel + lane * VECTOR < CHANNELS) {
    const i64 slab_stride = SLAB_STRIDE < 0 ? passed_slab_stride : SLAB_STRIDE;
    const auto row_step = static_cast<Offset>(strides.h() / VECTOR);
    const auto* image = reinterpret_cast<const Pixel*>(features + tables.image * strides.n() +
                                                       blockIdx.y * slab_stride + lane * VECTOR);
#pragma unroll 1
    for (u32 bin = threadIdx.x / LANES; bin < BINS; bin += THREADS / LANES) {
      const u32 row = row_of(bin);
      const Span rows = tables.spans[row];
      const Span columns = (tables.spans + POOLED_H)[bin - row * POOLED_W];
      if constexpr (POOL) {
        const Maxima<VECTOR> maxima = pool_bin(image, row_step, extents.width(), rows, columns);
        output_writer.put(lane, bin, narrowed(maxima.values));
        if constexpr (ARGMAX) argmax_writer.put(lane, bin, maxima.winners);
      } else {
        output_writer.put(lane, bin, narrowed(align_bin(image, row_step, tables.taps, rows, columns)));
      }
    }
  }

  if constexpr (OUTPUT_STAGED || ARGMAX_STAGED) __syncthreads();
  output_writer.flush();
  argmax_writer.flush();
}
