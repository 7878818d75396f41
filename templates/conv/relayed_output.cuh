// The epilogue of one warpgroup whose accumulators cover SLABS x 64 channels and BLOCK_N columns of pixels,
// for any view and type. The accumulators pass through shared memory in pieces of 64 channels by 64 columns,
// and are finished on their way out, so that a warp's accesses are neighbours.
//
// A piece is lines along the output's innermost axis. With PIXEL_RUN 0 that is the channels. Otherwise it is
// the pixels, and so many columns, from a multiple of that, are one aligned access of the output and of each
// pixel operand. `Columns` has `holds(column)`, which says whether a column is a pixel, and
// `offsets(column)`.
#pragma once

#include "conv/tile_channels.cuh"
#include "conv/warpgroup_output.cuh"

template <class Columns>
struct RelayedOutput {
  static constexpr bool ALONG_PIXELS = PIXEL_RUN > 0;
  static constexpr int CHANNELS = TILE_CHANNELS <= 8    ? 8
                                  : TILE_CHANNELS <= 16 ? 16
                                  : TILE_CHANNELS <= 32 ? 32
                                                        : 64;
  static constexpr int PIXELS = 64;
  static constexpr int SLAB_PIECES = ceil_div(BLOCK_N, PIXELS);
  static constexpr int LINES = ALONG_PIXELS ? CHANNELS : PIXELS;
  static constexpr int LENGTH = ALONG_PIXELS ? PIXELS : CHANNELS;

  static constexpr int CHANNEL_WIDTH = ACCESS_WIDTH<OUTPUT, ACCESS_WIDTH<PixelOperands, 4>>;
  // A thread takes WIDTH results of every LINE_STEP-th line, and reads BATCH lines before it writes any.
  static constexpr int WIDTH = ALONG_PIXELS ? smaller(PIXEL_RUN, 4) : CHANNEL_WIDTH;
  static constexpr expression::Along ALONG = ALONG_PIXELS ? expression::PIXELS : expression::CHANNELS;
  static constexpr int LINE_THREADS = LENGTH / WIDTH;
  static constexpr int LINE_STEP = 128 / LINE_THREADS;
  // Each batch waits for its pixel operands. Lines of pixels share one address, which leaves registers for
  // more.
  static constexpr int BATCH =
      smaller(LINES / LINE_STEP,
              PixelOperands::COUNT > 1
                  ? 2
                  : (WIDTH == 4 ? 4 : 8) * (ALONG_PIXELS && PixelOperands::BYTES == sizeof(T) ? 2 : 1));

  // One channel's `ChannelValues` in whole 16 bytes: the pairs, and then the odd one.
  static constexpr int LANES = ChannelValues::LANES;
  struct alignas(16) Padded {
    f32 at[ceil_div(LANES, 4) * 4];
  };

  struct Buffer {
    f32 lines[LINES][LENGTH + (ALONG_PIXELS ? 8 : 4)];  // Padded, so that a warp's sums meet in no bank.
    ResultOffsets pixel_offsets[PIXELS];                // `output` is -1 for a column that is no pixel.
    Padded per_channel[64 * SLABS];
  };
  static constexpr int BUFFER_BYTES = sizeof(Buffer);

  struct Shared {
    __device__ void set_up() {}
  };

  // A warpgroup's part of a tile.
  struct Rows {
    Columns columns;
    int first_row;
  };

  const Conv& conv;
  Buffer& buffer;
  int barrier;
  int loaded_channel = -1;

  __device__ RelayedOutput(const Conv& problem, const Maps&, u8* start, Shared&, int own_barrier, bool)
      : conv(problem), buffer(*reinterpret_cast<Buffer*>(start)), barrier(own_barrier) {}

  __device__ __forceinline__ void prepare(const Rows& rows, int channel) {
#pragma unroll
    for (int first = 0; first < 64 * SLABS; first += 128) {
      if (const int row = first + threadIdx.x % 128; channel != loaded_channel && row < 64 * SLABS) {
        const ChannelValues per_channel = load_channel_values(conv, channel + rows.first_row + row);
        Padded padded{};
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane)
          padded.at[(lane + LANES - 1) % LANES] = per_channel.lanes[lane];
        buffer.per_channel[row] = padded;
      }
    }
    loaded_channel = channel;
    __syncwarp();
  }

  // Only `put` is unrolled over the pieces, which keeps the compile short.
  __device__ __forceinline__ void store(const Accumulators& acc, const Rows& rows, int channel) const {
    channel += rows.first_row;
#pragma unroll 1
    for (int piece = 0; piece < SLABS * SLAB_PIECES; ++piece) {
      const int row = SLABS == 1 ? 0 : piece / SLAB_PIECES * 64;
      const int column = piece % SLAB_PIECES * PIXELS;
      if (channels_from(channel + row) <= 0) break;
#pragma unroll
      for (int each = 0; each < SLABS * SLAB_PIECES; ++each) {
        if (each == piece) put(acc[each / SLAB_PIECES], each % SLAB_PIECES * PIXELS);
      }
      if (const int own = threadIdx.x % 128; own < PIXELS) {
        const bool holds = column + own < BLOCK_N && rows.columns.holds(column + own);
        buffer.pixel_offsets[own] = holds ? rows.columns.offsets(column + own) : ResultOffsets{-1};
      }
      __syncwarp();
      named_barrier_wait(barrier, 128);
      send(row, channel + row,
           smaller(LINES, ALONG_PIXELS ? channels_from(channel + row) : BLOCK_N - column));
      __syncwarp();
      named_barrier_wait(barrier, 128);
    }
  }

  __device__ void drain() const {}

  __device__ __forceinline__ void put(const f32 (&acc)[BLOCK_N / 2], int first_column) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = wgmma_row(half);
      if (CHANNELS < 64 && row >= CHANNELS) break;
#pragma unroll
      for (int group = 0; group < PIXELS / 8; ++group) {
        if (first_column + 8 * group >= BLOCK_N) break;
        const f32* pair = &acc[first_column / 2 + 4 * group + 2 * half];
        const int column = 8 * group + threadIdx.x % 4 * 2;
        if constexpr (ALONG_PIXELS) {
          store_narrowed<2>(&buffer.lines[row][column], {{pair[0], pair[1]}});
        } else {
          buffer.lines[column][row] = pair[0];
          buffer.lines[column + 1][row] = pair[1];
        }
      }
    }
  }

  __device__ __forceinline__ ChannelValues channel_values_of(int row) const {
    const Padded padded = buffer.per_channel[row];
    ChannelValues per_channel;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) per_channel.lanes[lane] = padded.at[(lane + LANES - 1) % LANES];
    return per_channel;
  }

  // Finishes and stores a piece that starts at the warpgroup's `row`, which is `channel`.
  __device__ __forceinline__ void send(int row, int channel, int lines) const {
    const int along = threadIdx.x % LINE_THREADS * WIDTH;
    const ResultOffsets own = ALONG_PIXELS ? buffer.pixel_offsets[along] : ResultOffsets{};
    if (ALONG_PIXELS ? own.output < 0 : along >= channels_from(channel)) return;
    const ResultOffsets start = channels_on(conv, own, ALONG_PIXELS ? channel : channel + along);
    ChannelValues per_channel[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; ++i)
      per_channel[i] = ALONG_PIXELS ? ChannelValues{} : channel_values_of(row + along + i);

#pragma unroll 1
    for (int first = threadIdx.x % 128 / LINE_THREADS; first < lines; first += BATCH * LINE_STEP) {
      OUTPUT_T* const output = opaque_global(conv.output() + start.output +
                                             (ALONG_PIXELS ? first * conv.output_channel_stride() : 0));
      const auto operands =
          conv.operands() + start.operands + conv.channel_step(ALONG_PIXELS ? first : 0).operands;
      Vector<f32, WIDTH> values[BATCH];
      i64 output_offsets[BATCH];
      bool holds[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        const int line = first + i * LINE_STEP;
        const ResultOffsets offsets =
            ALONG_PIXELS ? conv.channel_step(i * LINE_STEP) : buffer.pixel_offsets[line];
        holds[i] = ALONG_PIXELS ? TILE_CHANNELS % CHANNELS == 0 || line < lines : offsets.output >= 0;
        output_offsets[i] = offsets.output;
        // A line that is not held reads the tensors' starts: a branch here would keep the loads apart.
        const auto pixels =
            (holds[i] ? operands + offsets.operands : conv.operands()).template load<WIDTH, ALONG>();
        values[i] = load_widened<WIDTH>(&buffer.lines[line][along]);
#pragma unroll
        for (int j = 0; j < WIDTH; ++j)
          values[i].at[j] = finish(values[i].at[j],
                                   ALONG_PIXELS ? channel_values_of(row + line) : per_channel[j], pixels, j);
      }
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (holds[i]) store_narrowed<WIDTH>(output + output_offsets[i], values[i]);
      }
    }
  }
};
