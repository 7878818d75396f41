// The epilogue of one warpgroup whose accumulators cover SLABS x 64 channels and BLOCK_N columns of pixels. A
// thread has few channels, so their channel operands stay in registers.
//
// The results are transposed into an `OutputBuffer` of `Columns::PIXELS` rows, where `place(column)` is a
// column's row, or PIXELS if it is no pixel. With PLANAR a row is 64 columns of a channel instead.
//
// An operand of an image and channel stays in registers too, for each image of the tile. For it, an image
// takes `Columns::IMAGE_COLUMNS` columns of the run of all tiles, in which this tile starts at
// `first_column()`.
#pragma once

#include "common/swizzle.cuh"
#include "conv/tile_channels.cuh"
#include "conv/warpgroup_output.cuh"

constexpr int OUTPUT_PANEL = TILE_CHANNELS <= 16 ? 16 : TILE_CHANNELS <= 32 ? 32 : 64;

template <class Columns, bool PLANAR>
struct SwappedOutput {
  static constexpr int PANEL = OUTPUT_PANEL;
  static constexpr bool HAS_SPARE_ROW = Columns::PIXELS != BLOCK_N;
  static constexpr int PANEL_BYTES = ceil_div((Columns::PIXELS + HAS_SPARE_ROW) * PANEL * 2, 1024) * 1024;
  using Buffer =
      OutputBuffer<SLABS, PANEL, Columns::PIXELS, PANEL_BYTES, PARTIAL_TILES ? TILE_CHANNELS : PANEL>;
  static constexpr int BUFFER_BYTES = Buffer::BYTES;

  using Half = Choose<sizeof(OUTPUT_T) == 2, OUTPUT_T, f16>;

  static constexpr u32 IMAGE_COLUMNS = HAS_IMAGE_OPERAND ? Columns::IMAGE_COLUMNS : BLOCK_N;
  // The most images that one tile's columns meet.
  static constexpr int IMAGES = IMAGE_COLUMNS % BLOCK_N == 0 ? 1 : ceil_div(BLOCK_N - 1, IMAGE_COLUMNS) + 1;

  struct Shared {
    Mbarrier operand_arrived;

    __device__ void set_up() { mbarrier_init(&operand_arrived, 1); }
  };

  // A warpgroup's part of a tile.
  struct Rows {
    Columns columns;
    int first_row;
  };

  const Conv& conv;
  Buffer buffer;
  int barrier;
  int loaded_channel = -1;
  ChannelValues per_channel[2 * SLABS];
  f32 per_image[IMAGES][2 * SLABS];
  u32 first_in_image;  // Where this thread's first column lies in the tile's first image, or past its end.

  __device__ SwappedOutput(const Conv& problem, const Maps& maps, u8* start, Shared& shared, int own_barrier,
                           bool is_first)
      : conv(problem), buffer{maps, start, shared.operand_arrived, is_first}, barrier(own_barrier) {}

  __device__ __forceinline__ void prepare(const Rows& rows, int channel) {
    buffer.fetch_operand(rows.columns, channel + rows.first_row);
    if (channel != loaded_channel) {
      loaded_channel = channel;
#pragma unroll
      for (int half = 0; half < 2 * SLABS; ++half)
        per_channel[half] = load_channel_values(conv, channel + rows.first_row + wgmma_row(half));
    }
    if constexpr (HAS_IMAGE_OPERAND) load_image_values(rows, channel);
    __syncwarp();
  }

  __device__ __forceinline__ void load_image_values(const Rows& rows, int channel) {
    const u32 first = rows.columns.first_column();
    first_in_image = first % IMAGE_COLUMNS + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < IMAGES; ++i) {
      const int image = smaller<u32>(first / IMAGE_COLUMNS + i, conv.params.batch - 1);
#pragma unroll
      for (int half = 0; half < 2 * SLABS; ++half) {
        per_image[i][half] = load_image_value(conv, conv.offsets({image, 0, 0, 0}),
                                              channel + rows.first_row + wgmma_row(half));
      }
    }
  }

  // For the column that lies so far after this thread's first.
  __device__ __forceinline__ f32 image_value(int half, u32 column) const {
    if constexpr (!HAS_IMAGE_OPERAND) return 0;
    f32 value = per_image[column / IMAGE_COLUMNS][half];
#pragma unroll
    for (int i = 1; i < IMAGES; ++i) {
      const bool is_possible = i * IMAGE_COLUMNS > column && (i - 1) * IMAGE_COLUMNS < column + 6;
      if (is_possible && first_in_image >= i * IMAGE_COLUMNS - column) value = per_image[i][half];
    }
    return value;
  }

  __device__ __forceinline__ void store(Accumulators& acc, const Rows& rows, int channel) {
    channel += rows.first_row;
    buffer.send(rows.columns, channel, barrier, [&] { fill_buffer(acc, channel); });
  }

  __device__ __forceinline__ void drain() const { buffer.drain(); }

  // 16 x 16 results at a time: four matrices, of the upper and lower channels of two groups of columns.
  __device__ __forceinline__ void fill_buffer(const Accumulators& acc, int channel) const {
    const u32 warp = threadIdx.x / 32 % 4;
    const u32 piece = 2 * warp + threadIdx.x / 8 % 2;
    const u32 own_column = threadIdx.x % 8 + threadIdx.x % 32 / 16 * 8;
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) {
      if (TILE_CHANNELS % BLOCK_M != 0 && static_cast<int>(16 * warp) >= channels_from(channel + 64 * slab))
        break;
#pragma unroll
      for (int column = 0; column < BLOCK_N; column += 16) {
        // A last group on its own is written twice.
        const bool is_lone = column + 8 == BLOCK_N;
        u8* place = buffer.start + slab * PANEL_BYTES;
        if constexpr (PLANAR) {
          place += column / 64 * PANEL * 128 +
                   Swizzled<128>::offset(16 * warp + threadIdx.x % 16, (column % 64 + own_column) / 8);
        } else {
          const u32 row = Columns::place(column + (is_lone ? own_column % 8 : own_column));
          place += Swizzled<2 * PANEL>::offset(row, piece);
        }
        Vector<u32, 4> matrices{};
        if constexpr (HAS_STAGED_OPERAND)
          matrices = PLANAR ? load_matrices(place) : load_matrices_transposed(place);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (is_lone && i >= 2) {
            matrices.at[i] = matrices.at[i - 2];
            continue;
          }
          const int half = 2 * slab + i % 2;
          const u32 pair = column + i / 2 * 8;
          const auto pixels = PixelOperands::from_pair(
              matrices.at[i], {{image_value(half, pair), image_value(half, pair + 1)}});
          const f32* sum = &acc[slab][column / 2 + 2 * i];
          const ChannelValues& own = per_channel[half];
          matrices.at[i] = narrow_pair<Half>(finish(sum[0], own, pixels, 0), finish(sum[1], own, pixels, 1));
        }
        PLANAR ? store_matrices(place, matrices) : store_matrices_transposed(place, matrices);
      }
    }
  }
};
