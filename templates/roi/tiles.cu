// RoI align's gradient, summed in registers in the boxes' order and written once.
//
// Constants: those of roi/geometry.cuh and roi/input_strides.cuh; CHANNELS; THREADS; BLOCK_H and BLOCK_W;
// CHANNELS_PER_THREAD; PART_H and PART_W; TABLES; SHARED_BYTES; LEAST_BLOCKS; {INPUT,OUTPUT}_VECTOR, the
// channels in one access; and OUTPUT_STRIDE_{N,C,H,W}, where the input and the output are the forward op's.
//
// A block has BLOCK_H x BLOCK_W pixels of one image and a slab of channels; a thread has one column of them
// for CHANNELS_PER_THREAD channels. The block looks for the boxes that reach its pixels, and works out their
// weights along each axis, TABLES at a time, for all its channels. A thread then sums each row of bins
// across, and spreads the sum down its column. A box of many bins counts as several parts of
// PART_H x PART_W.
#include <common/types.cuh>

#include "ptx/block.cuh"
#include "roi/block_rank.cuh"
#include "roi/geometry.cuh"
#include "roi/input_strides.cuh"

constexpr int BLOCK_C = THREADS / BLOCK_W * CHANNELS_PER_THREAD;
constexpr u32 SLABS = ceil_div(CHANNELS, BLOCK_C);
constexpr int PARTS_W = ceil_div(POOLED_W, PART_W);
constexpr int PARTS = ceil_div(POOLED_H, PART_H) * PARTS_W;

// The weights of one part's bins in the block's pixels. The masks have a bit for each bin with a weight, so
// that an infinite gradient reaches no other pixel.
struct alignas(16) Table {
  Vector<Real, BLOCK_H> down[PART_H];
  Real across[PART_W][BLOCK_W];
  u32 column_masks[BLOCK_W];
  u32 row_mask;
};

struct Shared {
  Table tables[TABLES];
  int found[THREADS];
  int counts[THREADS / 32];
};

static_assert(sizeof(Shared) <= SHARED_BYTES && PART_H <= 32 && PART_W <= 32 && THREADS % BLOCK_W == 0);

using Values = Vector<Real, CHANNELS_PER_THREAD>;

struct Part {
  i64 roi;
  int first_row;
  int first_column;

  __device__ __forceinline__ explicit Part(u64 number)
      : roi(number / PARTS),
        first_row(static_cast<int>(number % PARTS) / PARTS_W * PART_H),
        first_column(static_cast<int>(number % PARTS) % PARTS_W * PART_W) {}
};

// False only if no sample has a weight in `count` pixels from `first`, however its position is rounded.
__device__ __forceinline__ bool may_reach(const Side& side, int first, int count) {
  const Real margin = (fabs(side.from) + fabs(side.to)) * Real(0x1p-20);
  const Real low = smaller(side.from, side.to) - margin;
  const Real high = larger(side.to, side.from + (ALIGNED ? 0 : 1)) + margin;
  return side.pixels > 0 && low <= static_cast<Real>(first + count) && high >= static_cast<Real>(first - 1);
}

// Fills in one bin along one axis, in a table of zeros. The rows come before the columns.
__device__ __forceinline__ void weigh_bin(Table& table, const Box& box, const Part& part, int entry, int top,
                                          int left) {
  const bool is_row = entry < PART_H;
  const int within = is_row ? entry : entry - PART_H;
  const int bin = within + (is_row ? part.first_row : part.first_column);
  const Side side = is_row ? Side(box.rows) : Side(box.columns);
  if (bin >= side.bins) return;
  Real* const weights = is_row ? table.down[within].at : table.across[within];
  const auto add = [&](Tap tap) {
    const u32 pixel = tap.pixel - (is_row ? top : left);
    if (pixel >= static_cast<u32>(is_row ? BLOCK_H : BLOCK_W) || tap.weight == 0) return;
    weights[pixel] += tap.weight;
    atomicOr(is_row ? &table.row_mask : &table.column_masks[pixel], 1u << within);
  };
  Samples(side, bin).for_each([&](Tap low, Tap high) {
    add(low);
    add(high);
  });
}

__device__ __forceinline__ bool has_channel(int channel, int channels) {
  return CHANNELS % CHANNELS_PER_THREAD == 0 || channel < channels;
}

__device__ __forceinline__ Values read_bin(const T* bin, int channels) {
  Values values{};
#pragma unroll
  for (int first = 0; first < CHANNELS_PER_THREAD; first += OUTPUT_VECTOR) {
    if (!has_channel(first, channels)) continue;
    const auto some = load_widened<OUTPUT_VECTOR>(bin + first * OUTPUT_STRIDE_C);
#pragma unroll
    for (int i = 0; i < OUTPUT_VECTOR; ++i) values.at[first + i] = some.at[i];
  }
  return values;
}

__device__ __forceinline__ int take_lowest(u32& mask) {
  const int lowest = __ffs(mask) - 1;
  mask &= mask - 1;
  return lowest;
}

__device__ __forceinline__ void add_part(Values (&sums)[BLOCK_H], const Table& table, const T* bins, int x,
                                         int channels) {
  const u32 column_mask = table.column_masks[x];
  if (column_mask == 0) return;
#pragma unroll 1
  for (u32 rows = table.row_mask; rows != 0;) {
    const int row = take_lowest(rows);
    const T* const row_bins = bins + row * OUTPUT_STRIDE_H;
    Values across{};
    u32 columns = column_mask;
#pragma unroll 1
    do {
      // Most pixels have one or two bins, so the loads of two go together.
      const int first = take_lowest(columns);
      const bool has_second = columns != 0;
      const int second = has_second ? take_lowest(columns) : first;
      const Values firsts = read_bin(row_bins + first * OUTPUT_STRIDE_W, channels);
      const Values seconds = has_second ? read_bin(row_bins + second * OUTPUT_STRIDE_W, channels) : Values{};
      const Real first_weight = table.across[first][x];
      const Real second_weight = table.across[second][x];
#pragma unroll
      for (int i = 0; i < CHANNELS_PER_THREAD; ++i) {
        across.at[i] += first_weight * firsts.at[i];
        across.at[i] += second_weight * seconds.at[i];
      }
    } while (columns != 0);

    const Vector<Real, BLOCK_H> down = table.down[row];
#pragma unroll
    for (int y = 0; y < BLOCK_H; ++y) {
      if (down.at[y] == 0) continue;
#pragma unroll
      for (int i = 0; i < CHANNELS_PER_THREAD; ++i) sums[y].at[i] += down.at[y] * across.at[i];
    }
  }
}

__device__ __forceinline__ void write_pixel(T* pixel, i64 channel_stride, const Values& values,
                                            int channels) {
#pragma unroll
  for (int first = 0; first < CHANNELS_PER_THREAD; first += INPUT_VECTOR) {
    Vector<Real, INPUT_VECTOR> some;
#pragma unroll
    for (int i = 0; i < INPUT_VECTOR; ++i) some.at[i] = values.at[first + i];
    if (has_channel(first, channels)) store_narrowed<INPUT_VECTOR>(pixel + first * channel_stride, some);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, LEAST_BLOCKS)
    roi_tiles(const T* grad_output, const Real* rois, T* grad_input, int batch, int num_rois, Extents extents,
              InputStrides strides) {
  Shared& shared = *reinterpret_cast<Shared*>(dynamic_shared());
  const u32 tiles_h = ceil_div(extents.height(), BLOCK_H);
  const u32 tiles_w = ceil_div(extents.width(), BLOCK_W);
  const int left = blockIdx.x % tiles_w * BLOCK_W;
  const int top = blockIdx.x / tiles_w % tiles_h * BLOCK_H;
  const u32 image_slab = blockIdx.x / tiles_w / tiles_h;
  const int image = image_slab / SLABS;
  const int x = threadIdx.x % BLOCK_W;
  const int channel = image_slab % SLABS * BLOCK_C + threadIdx.x / BLOCK_W * CHANNELS_PER_THREAD;
  const int channels = CHANNELS - channel;

  Values sums[BLOCK_H];
#pragma unroll
  for (int y = 0; y < BLOCK_H; ++y) sums[y] = {};

  wait_for_prior_kernel();
  release_next_kernel();
  const u64 parts = static_cast<u64>(num_rois) * PARTS;
#pragma unroll 1
  for (u64 first_part = 0; first_part < parts; first_part += THREADS) {
    bool is_near = first_part + threadIdx.x < parts;
    if (is_near) {
      const Box box = read_box(rois, Part(first_part + threadIdx.x).roi, batch, extents);
      is_near =
          box.image == image && may_reach(box.rows, top, BLOCK_H) && may_reach(box.columns, left, BLOCK_W);
    }
    const Rank rank = rank_in_block(is_near, shared.counts);
    if (is_near) shared.found[rank.before] = threadIdx.x;
    if (rank.total == 0) __syncthreads();

#pragma unroll 1
    for (int done = 0; done < rank.total; done += TABLES) {
      const int count = smaller(rank.total - done, TABLES);
#pragma unroll 1
      for (u32 at = threadIdx.x; at < count * sizeof(Table) / 16; at += THREADS) {
        reinterpret_cast<Vector<u32, 4>*>(shared.tables)[at] = {};
      }
      __syncthreads();
#pragma unroll 1
      for (int at = threadIdx.x; at < count * (PART_H + PART_W); at += THREADS) {
        const int table = at / (PART_H + PART_W);
        const Part part(first_part + shared.found[done + table]);
        weigh_bin(shared.tables[table], read_box(rois, part.roi, batch, extents), part,
                  at % (PART_H + PART_W), top, left);
      }
      __syncthreads();
#pragma unroll 1
      for (int table = 0; table < count && channels > 0; ++table) {
        const Part part(first_part + shared.found[done + table]);
        add_part(sums, shared.tables[table],
                 grad_output + part.roi * OUTPUT_STRIDE_N + channel * OUTPUT_STRIDE_C +
                     part.first_row * OUTPUT_STRIDE_H + part.first_column * OUTPUT_STRIDE_W,
                 x, channels);
      }
      __syncthreads();
    }
  }

  if (channels <= 0 || left + x >= extents.width()) return;
  T* const column = grad_input + image * strides.n() + channel * strides.c() + top * strides.h() +
                    (left + x) * INPUT_STRIDE_W;
#pragma unroll
  for (int y = 0; y < BLOCK_H; ++y) {
    if (top + y < extents.height()) write_pixel(column + y * strides.h(), strides.c(), sums[y], channels);
  }
}
