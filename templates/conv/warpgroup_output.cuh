// The epilogue of one warpgroup, whose accumulators cover SLABS x 64 pixels and BLOCK_N channels.
//
// With STAGED_OUTPUT the results leave by TMA, through an `OutputBuffer`. Without it each thread stores its
// own, to any view. For that, or for an operand of an image and channel, `Rows` has:
//   holds(row)   whether the row is an output pixel
//   offsets(row)    where that pixel lies; for any other row, a place where the pixel operands may be read
//   ARE_PAIRED   whether a thread's two rows are neighbours in one aligned access
#pragma once

#include "common/quad.cuh"
#include "common/swizzle.cuh"
#include "conv/output_buffer.cuh"
#include "gemm/accumulators.cuh"
#include "ptx/matrix.cuh"
#include "ptx/wgmma.cuh"

// With INTERLEAVED, the slabs take turns in the buffer, 8 rows each.
template <bool INTERLEAVED = false>
struct WarpgroupOutput {
  static constexpr int THREADS = 128;
  static constexpr int ROWS = 64 * SLABS;
  // As wide as one swizzle allows.
  static constexpr int PANEL = BLOCK_N % 64 == 0 ? 64 : BLOCK_N % 32 == 0 ? 32 : 16;
  static constexpr int PANEL_BYTES = ROWS * PANEL * 2;
  using Buffer = OutputBuffer<BLOCK_N / PANEL, PANEL, ROWS>;
  static constexpr int BUFFER_BYTES = Buffer::BYTES;

  using Half = Choose<sizeof(OUTPUT_T) == 2, OUTPUT_T, f16>;

  struct alignas(16) Shared {
    // The channel operands. Each pair of them has, for two channels, the first operand's values and then the
    // second's.
    f32 pairs[ChannelValues::LANES / 2][BLOCK_N / 2][4];
    f32 odd[BLOCK_N];
    Mbarrier operand_arrived;

    __device__ void set_up() { mbarrier_init(&operand_arrived, 1); }
  };

  const Conv& conv;
  Buffer buffer;
  Shared& shared;
  int barrier;  // A named barrier of this warpgroup's own.
  int loaded_channel = -1;

  __device__ WarpgroupOutput(const Conv& problem, const Maps& maps, u8* start, Shared& own_shared,
                             int own_barrier, bool is_first)
      : conv(problem),
        buffer{maps, start, own_shared.operand_arrived, is_first},
        shared(own_shared),
        barrier(own_barrier) {}

  // Starts the loads that `store` needs.
  template <class Rows>
  __device__ __forceinline__ void prepare(const Rows& rows, int channel) {
    buffer.fetch_operand(rows, channel);
    load_channel_operands(channel);
  }

  // For columns that start at `channel`. With a PERIOD, the channels start again at 0 when they reach it.
  template <u32 PERIOD = 0>
  __device__ __forceinline__ void load_channel_operands(int channel) {
    if (ChannelValues::COUNT > 0 && channel != loaded_channel) {
      loaded_channel = channel;
      for (int column = threadIdx.x % THREADS; column < BLOCK_N; column += THREADS) {
        const int own = PERIOD == 0 ? channel + column : (channel + column) % larger(PERIOD, 1U);
        const ChannelValues per_channel = load_channel_values(conv, own);
        if constexpr (ChannelValues::HAS_ODD) shared.odd[column] = per_channel.lanes[0];
#pragma unroll
        for (int i = 0; i < ChannelValues::PAIRS; ++i) {
          shared.pairs[i][column / 2][column % 2] = per_channel.lanes[1 + 2 * i];
          shared.pairs[i][column / 2][2 + column % 2] = per_channel.lanes[2 + 2 * i];
        }
      }
    }
    __syncwarp();
  }

  template <class Rows>
  __device__ __forceinline__ void store(Accumulators& acc, const Rows& rows, int channel) {
    buffer.send(rows, channel, barrier, [&] {
      if constexpr (STAGED_OUTPUT) {
        fill_buffer(acc, rows, channel);
      } else {
        store_directly(acc, rows, channel);
      }
    });
  }

  __device__ __forceinline__ void drain() const { buffer.drain(); }

  // The channel operands of this thread's two channels in a group of eight columns.
  __device__ __forceinline__ void read_channel_values(int group, ChannelValues* per_channel) const {
    const int pair = 4 * group + threadIdx.x % 4;
    per_channel[0] = per_channel[1] = {};
#pragma unroll
    for (int i = 0; i < ChannelValues::PAIRS; ++i) {
      const Vector<f32, 4> four = load_widened<4>(shared.pairs[i][pair]);
      per_channel[0].lanes[1 + 2 * i] = four.at[0];
      per_channel[1].lanes[1 + 2 * i] = four.at[1];
      per_channel[0].lanes[2 + 2 * i] = four.at[2];
      per_channel[1].lanes[2 + 2 * i] = four.at[3];
    }
    if constexpr (ChannelValues::HAS_ODD) {
      const Vector<f32, 2> two = load_widened<2>(shared.odd + 2 * pair);
      per_channel[0].lanes[0] = two.at[0];
      per_channel[1].lanes[0] = two.at[1];
    }
  }

  // 16 x 16 results at a time: four matrices, of the upper and lower rows of two groups of columns.
  template <class Rows>
  __device__ __forceinline__ void fill_buffer(const Accumulators& acc, const Rows& rows, int first_channel) {
    const u32 in_slab = threadIdx.x % THREADS / 32 * 16 + threadIdx.x % 16;
    const u32 row = INTERLEAVED ? in_slab / 8 * 8 * SLABS + in_slab % 8 : in_slab;
    const u32 half = threadIdx.x % 32 / 16;
#pragma unroll
    for (int column = 0; column < BLOCK_N; column += 16) {
      ChannelValues per_channel[2][2];
      read_channel_values(column / 8, per_channel[0]);
      read_channel_values(column / 8 + 1, per_channel[1]);
      u8* line = buffer.start + column / PANEL * PANEL_BYTES +
                 Swizzled<2 * PANEL>::offset(row, column % PANEL / 8 + half);
#pragma unroll
      for (int slab = 0; slab < SLABS; ++slab) {
        u8* place = line + slab * (INTERLEAVED ? 8 : 64) * 2 * PANEL;
        Vector<u32, 4> matrices{};
        if constexpr (HAS_STAGED_OPERAND) matrices = load_matrices(place);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          Vector<f32, 2> of_image{};
          if constexpr (HAS_IMAGE_OPERAND) {
            const ResultOffsets offsets = rows.offsets(wgmma_row(2 * slab + i % 2));
            const int channel = first_channel + column + i / 2 * 8 + threadIdx.x % 4 * 2;
            of_image = {
                {load_image_value(conv, offsets, channel), load_image_value(conv, offsets, channel + 1)}};
          }
          const auto pixels = PixelOperands::from_pair(matrices.at[i], of_image);
          const f32* sum = &acc[slab][column / 2 + 2 * i];
          matrices.at[i] = narrow_pair<Half>(finish(sum[0], per_channel[i / 2][0], pixels, 0),
                                             finish(sum[1], per_channel[i / 2][1], pixels, 1));
        }
        store_matrices(place, matrices);
      }
    }
  }

  // Stores so many COLUMNS from the FIRST on. All their results are finished before the first is stored, so
  // that no branch parts the work on one from the next.
  template <int FIRST = 0, int COLUMNS = BLOCK_N, class Rows>
  __device__ __forceinline__ void store_directly(Accumulators& acc, const Rows& rows,
                                                 int first_channel) const {
    constexpr bool WHOLE = OUT_CHANNELS % COLUMNS == 0;
    constexpr int HALVES = 2 * SLABS;
    // The groups of eight columns that leave as 16 bytes of one thread.
    constexpr int WHOLE_GROUPS = sizeof(OUTPUT_T) == 2 && ACCESS_WIDTH<OUTPUT, 8> == 8 ? COLUMNS / 32 * 4 : 0;
    const int channel = first_channel + threadIdx.x % 4 * 2;
    const auto pair_of = [&](int part, int group) {
      return &acc[part / 2][FIRST / 2 + 4 * group + part % 2 * 2];
    };

    ResultOffsets pixel_offsets[HALVES];
#pragma unroll
    for (int part = 0; part < HALVES; ++part) {
      pixel_offsets[part] = channels_on(conv, rows.offsets(wgmma_row(part)), channel);
    }
#pragma unroll
    for (int group = 0; group < COLUMNS / 8; ++group) {
      ChannelValues per_channel[2];
      read_channel_values(FIRST / 8 + group, per_channel);
#pragma unroll
      for (int part = 0; part < HALVES; ++part) {
        finish_channels<2, WHOLE>(conv, channels_on(conv, pixel_offsets[part], 8 * group),
                                  channel + 8 * group, pair_of(part, group), per_channel);
      }
    }
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) wgmma_pin(acc[slab]);
    if constexpr (Rows::ARE_PAIRED) {
      if (!rows.holds(wgmma_row(0))) return;
#pragma unroll
      for (int i = 0; i < COLUMNS / 4; ++i) {
        const int on = i / 2 * 8 + i % 2;
        if (!WHOLE && channel + on >= OUT_CHANNELS) break;
        store_narrowed<2>(opaque_global(conv.output() + channels_on(conv, pixel_offsets[0], on).output),
                          {{pair_of(0, i / 2)[i % 2], pair_of(1, i / 2)[i % 2]}});
      }
      return;
    }
#pragma unroll
    for (int part = 0; part < HALVES; ++part) {
      const bool holds = rows.holds(wgmma_row(part));
      if constexpr (WHOLE_GROUPS > 0) {
        const int on = threadIdx.x % 4 * 6;  // From this thread's pair to its group.
#pragma unroll
        for (int group = 0; group < WHOLE_GROUPS; group += 4) {
          const Vector<u32, 4> eight = gather_group<Half>(pair_of(part, group));
          if (holds && (WHOLE || channel + on + 8 * group < OUT_CHANNELS)) {
            OUTPUT_T* to = conv.output() + pixel_offsets[part].output + on + 8 * group;
            *reinterpret_cast<Vector<u32, 4>*>(opaque_global(to)) = eight;
          }
        }
      }
      if (!holds) continue;
#pragma unroll
      for (int group = WHOLE_GROUPS; group < COLUMNS / 8; ++group) {
        write_channels<2, WHOLE>(conv, channels_on(conv, pixel_offsets[part], 8 * group), channel + 8 * group,
                                 pair_of(part, group));
      }
    }
  }
};
