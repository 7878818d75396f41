// The epilogue of conv/gemm_mma.cu. Each warp passes its sums through shared memory 16 pixels at a time, so
// that its lanes store neighbouring addresses whatever order the fragments had.
#pragma once

#include "conv/epilogue.cuh"
#include "conv/mma_shape.cuh"

// One warp's part of shared memory.
struct alignas(32) EpilogueBuffer {
  static constexpr int PITCH = WARP_N + 8;  // Four rows' fragments fall on different banks.
  f32 acc[16 * PITCH];
  f32 channel_lanes[ChannelValues::LANES][WARP_N];
};

// The channels of one access to the output or a pixel operand.
constexpr int STORE_WIDTH = smaller(smaller(OUTPUT::VECTOR, PixelOperands::VECTOR), GROUP_OUT & -GROUP_OUT);

// Finishes and stores the slab whose first pixel is `first_pixel`.
__device__ __forceinline__ void store_slab(const Conv& conv, const Share& share, const EpilogueBuffer& slab,
                                           u32 first_pixel) {
  // A lane takes a run of one pixel's channels at a turn. Lanes go down the pixels of a channels-first
  // output.
  constexpr bool DOWN = OUTPUT::C != 1;
  constexpr int RUN = DOWN ? 4 : STORE_WIDTH;
  constexpr int ACCESSES = RUN / STORE_WIDTH;
  constexpr int ACROSS = DOWN ? 2 : smaller(WARP_N / RUN, 32);
  constexpr int ROW_TURNS = ACROSS / 2;
  constexpr int TURNS = 16 * WARP_N / RUN / 32;
  // A pixel operand may be the output, so the compiler would not start a load before an earlier store.
  constexpr int BATCH = smaller(TURNS, PixelOperands::COUNT > 2           ? 1
                                       : DOWN || PixelOperands::COUNT > 1 ? 2
                                                                          : 4);
  using Run = Vector<f32, RUN>;

  const u32 lane = threadIdx.x % 32;
  const auto row_at = [&](u32 turn) {
    return DOWN ? lane % 16 : lane / ACROSS + turn % ROW_TURNS * (32 / ACROSS);
  };
  const auto column_at = [&](u32 turn) {
    return ((DOWN ? lane / 16 : lane % ACROSS) + turn / ROW_TURNS * ACROSS) * RUN;
  };
  const auto is_stored = [&](u32 turn, int access) {
    return first_pixel + row_at(turn) < share.pixels &&
           share.has_column(share.warp_column + column_at(turn) + access * STORE_WIDTH);
  };
  const auto offsets_of = [&](u32 turn, int access) {
    const ResultOffsets pixel = conv.offsets_at(first_pixel + row_at(turn));
    const i64 channel = i64{share.channel(share.warp_column + column_at(turn))} + access * STORE_WIDTH;
    return pixel + conv.channel_step(channel);
  };

#pragma unroll 1
  for (u32 first = 0; first < TURNS; first += BATCH) {
    PixelOperands::Loaded<STORE_WIDTH, expression::CHANNELS> loaded[BATCH][ACCESSES];
    if constexpr (HAS_PIXEL_OPERANDS) {
#pragma unroll
      for (int i = 0; i < BATCH * ACCESSES; ++i) {
        const u32 turn = first + i / ACCESSES;
        loaded[i / ACCESSES][i % ACCESSES] =
            (conv.operands() + offsets_of(turn, i % ACCESSES).operands)
                .start_load<STORE_WIDTH, expression::CHANNELS>(is_stored(turn, i % ACCESSES));
      }
    }
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const u32 turn = first + i;
      const auto run_of = [&](const f32* row) {
        return *reinterpret_cast<const Run*>(row + column_at(turn));
      };
      const Run acc = run_of(slab.acc + row_at(turn) * EpilogueBuffer::PITCH);
      Run lanes[ChannelValues::LANES];
#pragma unroll
      for (int k = ChannelValues::FIRST; k < ChannelValues::END; ++k)
        lanes[k] = run_of(slab.channel_lanes[k]);
#pragma unroll
      for (int access = 0; access < ACCESSES; ++access) {
        const auto pixels = loaded[i][access].widened();
        Vector<f32, STORE_WIDTH> values;
#pragma unroll
        for (int j = 0; j < STORE_WIDTH; ++j) {
          const int at = access * STORE_WIDTH + j;
          ChannelValues per_channel{};
#pragma unroll
          for (int k = ChannelValues::FIRST; k < ChannelValues::END; ++k)
            per_channel.lanes[k] = lanes[k].at[at];
          values.at[j] = finish(acc.at[at], per_channel, pixels, j);
        }
        OUTPUT_T* to = conv.output() + offsets_of(turn, access).output;
        if (is_stored(turn, access)) store_narrowed<STORE_WIDTH>(to, values);
      }
    }
  }
}

template <class Tile>
__device__ __forceinline__ void store_warp_tile(
    const Conv& conv, const Share& share, const typename Tile::Accumulators (&acc)[WARP_M / 16][WARP_N / 16],
    EpilogueBuffer& slab) {
#pragma unroll
  for (int first = 0; first < WARP_N; first += 32) {
    const int column = first + threadIdx.x % 32;
    if (column >= WARP_N) break;
    const ChannelValues per_channel = load_channel_values(conv, share.channel(share.warp_column + column));
#pragma unroll
    for (int k = ChannelValues::FIRST; k < ChannelValues::END; ++k)
      slab.channel_lanes[k][column] = per_channel.lanes[k];
  }
  // Not unrolled, so that the epilogue is compiled once; registers cannot be indexed, hence the inner loop.
#pragma unroll 1
  for (int current = 0; current < WARP_M / 16; ++current) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i) {
      if (i != current) continue;
#pragma unroll
      for (int j = 0; j < WARP_N / 16; ++j)
        Tile::template store<EpilogueBuffer::PITCH>(slab.acc + 16 * j, acc[i][j]);
    }
    __syncwarp();
    store_slab(conv, share, slab, share.first_pixel + share.warp_row + 16 * current);
  }
}
