// Where a thread of conv/gemm_mma.cu finds its share of a step in global memory.
//
// Position k of the reduction is channel k % TAP_PITCH of tap k / TAP_PITCH, so a step spans several taps
// where channels are few. A thread moves the same piece of every PASS_ROWS-th row.
//
// Constants:
//   TAP_PITCH                  at least GROUP_IN, and a multiple of both widths
//   INPUT_WIDTH, WEIGHT_WIDTH  the channels of one access; any that lie past GROUP_IN are zeros in memory
//   POINTWISE                  whether output pixel i reads input pixel i alone
//   PADDED                     whether a tap can fall outside the input
#pragma once

#include "conv/mma_shape.cuh"

constexpr int PIECE_WIDTH = 16 / sizeof(T);
constexpr int PASS_ROWS = THREADS / PIECES;
constexpr int GATHERED_STEPS = ceil_div(i64{TAPS} * TAP_PITCH, BLOCK_K);

static_assert(PASS_ROWS % 8 == 0 && TAP_PITCH % INPUT_WIDTH == 0 && TAP_PITCH % WEIGHT_WIDTH == 0);

struct Position {
  Tap tap;
  int channel;
  bool exists;  // False past the last channel and past the last tap.
};

__device__ __forceinline__ Position position_at(u32 step, u32 column) {
  // A run of GRAIN columns never spans two taps, so the compiler can share its divisions.
  constexpr u32 GRAIN = smaller(BLOCK_K, TAP_PITCH & -TAP_PITCH);
  constexpr u32 TAP_GRAINS = TAP_PITCH / GRAIN;
  const u32 grain = step * (BLOCK_K / GRAIN) + column / GRAIN;
  const bool has_tap = grain < TAPS * TAP_GRAINS;
  const int channel = TAPS == 1 ? step * BLOCK_K + column : grain % TAP_GRAINS * GRAIN + column % GRAIN;
  return {tap_at(KD == 1 || has_tap ? grain / TAP_GRAINS : 0), channel,
          has_tap && (TAP_PITCH == GROUP_IN || channel < GROUP_IN)};
}

// This thread's place among ROWS rows. Neighbouring lanes go along a row, or else DOWN the rows.
template <int ROWS, bool DOWN>
struct ThreadTile {
  static constexpr int PASSES = ceil_div(ROWS, PASS_ROWS);

  u32 piece = (DOWN ? threadIdx.x / PASS_ROWS : threadIdx.x) % PIECES;
  u32 row = DOWN ? threadIdx.x % PASS_ROWS : threadIdx.x / PIECES;

  __device__ bool takes_part(int pass) const {
    return (pass + 1) * PASS_ROWS <= ROWS || pass * PASS_ROWS + row < ROWS;
  }
};

// Which taps of one output pixel lie inside the input, for any filter.
struct ComparedWindow {
  Pixel corner;

  __device__ void open(const Conv&, Pixel first) { corner = first; }
  __device__ bool sees(const Conv& conv, const Position& at) const {
    const Pixel source{0, RANK < 3 ? 0 : corner.d + at.tap.d * DILATION_D,
                       RANK < 2 ? 0 : corner.h + at.tap.h * DILATION_H, corner.w + at.tap.w * DILATION_W};
    return at.exists && (!PADDED || conv.in_input(source));
  }
};

// `ComparedWindow` in one register and one instruction, with a bit for each of the filter's columns, rows and
// planes.
template <int COLUMNS, int ROWS, int PLANES>
struct MaskedWindow {
  static constexpr u32 NOWHERE = 1u << 31;
  u32 outside;

  template <int COUNT, int DILATION>
  static __device__ __forceinline__ u32 outside_of(int first, u32 extent) {
    u32 bits = 0;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) bits |= u32{static_cast<u32>(first + i * DILATION) >= extent} << i;
    return bits;
  }

  __device__ __forceinline__ void open(const Conv& conv, Pixel first) {
    outside = NOWHERE | outside_of<COLUMNS, DILATION_W>(first.w, conv.in_w()) |
              outside_of<ROWS, DILATION_H>(first.h, conv.in_h()) << COLUMNS |
              outside_of<PLANES, DILATION_D>(first.d, conv.in_d()) << (COLUMNS + ROWS);
  }
  __device__ __forceinline__ bool sees(const Conv&, const Position& at) const {
    const u32 needed = 1u << at.tap.w | 1u << (COLUMNS + at.tap.h) | 1u << (COLUMNS + ROWS + at.tap.d);
    return (outside & (at.exists ? needed : NOWHERE)) == 0;
  }
};

// One access: `valid` is false where it must give zeros without reading.
struct Source {
  const u8* address;
  bool valid;
};

// Rows keep byte addresses: from typed pointers the compiler would scale every row's offset at every step.
__device__ __forceinline__ const u8* moved(const void* address, i64 elements) {
  return static_cast<const u8*>(address) + elements * i64{sizeof(T)};
}

// Channels-first input is read down the rows, where its neighbours in memory are.
struct InputRows : ThreadTile<BLOCK_M, INPUT::C != 1 && (GROUP_IN > 1)> {
  static constexpr int WIDTH = INPUT_WIDTH;
  static constexpr int FIRST_ROW = 0;

  const Conv& conv;
  const u8* corners[PASSES];
  Choose < PADDED&& i64{KD} + KH + KW<32, MaskedWindow<KW, KH, KD>, ComparedWindow> windows[PASSES];

  __device__ __forceinline__ InputRows(const Conv& problem, const Share& share) : conv(problem) {
    const u8* input = moved(conv.input(), share.group * GROUP_IN * conv.input_channel_stride());
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      // Rows past the last pixel repeat it; their sums are never stored.
      const u32 pixel = smaller(share.first_pixel + pass * PASS_ROWS + row, share.pixels - 1);
      const Pixel corner = source_of(conv.pixel(pixel));
      corners[pass] = moved(input, POINTWISE ? pixel * INPUT::PIXEL : conv.input_offset(corner));
      windows[pass].open(conv, corner);
    }
  }

  __device__ __forceinline__ Source source(int pass, const Position& at) const {
    const Pixel reach{0, at.tap.d * DILATION_D, at.tap.h * DILATION_H, at.tap.w * DILATION_W};
    return {moved(corners[pass], conv.input_offset(reach) + at.channel * conv.input_channel_stride()),
            windows[pass].sees(conv, at)};
  }
};

struct WeightRows : ThreadTile<BLOCK_N, false> {
  static constexpr int WIDTH = WEIGHT_WIDTH;
  static constexpr int FIRST_ROW = BLOCK_M;

  const Share& share;
  const u8* filter;

  __device__ __forceinline__ WeightRows(const Conv& conv, const Share& work)
      : share(work), filter(moved(conv.weight(), share.channel(row) * WEIGHT::OUTER)) {}

  __device__ __forceinline__ Source source(int pass, const Position& at) const {
    return {moved(moved(filter, weight_offset(0, at.tap, at.channel)), pass * PASS_ROWS * WEIGHT::OUTER),
            at.exists && share.has_column(pass * PASS_ROWS + row)};
  }
};

// Calls `move(pass, access, source)` for each access that makes up this thread's pieces of a step.
template <class Rows, class Move>
__device__ __forceinline__ void gather(const Rows& rows, u32 step, const Move& move) {
#pragma unroll
  for (int access = 0; access < PIECE_WIDTH / Rows::WIDTH; ++access) {
    const Position at = position_at(step, rows.piece * PIECE_WIDTH + access * Rows::WIDTH);
#pragma unroll
    for (int pass = 0; pass < Rows::PASSES; ++pass) {
      if (rows.takes_part(pass)) move(pass, access, rows.source(pass, at));
    }
  }
}
