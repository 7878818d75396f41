// The input under a tile of conv/stem.cu, and its way into shared memory.
//
// A patch is PLANES x PATCH_H lines, each a stretch of one input row with zeros for the padding. A plane is
// one depth of the filter, and one channel too unless the channels are interleaved.
//
// Constants:
//   INTERLEAVED   whether a line holds all channels, pixel by pixel
//   PIECE         the elements of one copy; more than one only where rows are dense and made of whole pieces
//   LEAD          the elements of a line before its first window, which make it start on a piece
//   LINE_PIECES   the copies of a line
//   LINE_BYTES    from each line to the next
#pragma once

#include "conv/geometry.cuh"
#include "ptx/async_copy.cuh"

constexpr int WARPS = 4 * WARPGROUPS;
constexpr int THREADS = 32 * WARPS;
constexpr int PIXEL_ELEMENTS = INTERLEAVED ? IN_CHANNELS : 1;
constexpr int CHANNEL_PLANES = IN_CHANNELS / PIXEL_ELEMENTS;
constexpr int PLANES = KD * CHANNEL_PLANES;
constexpr int PATCH_H = (BLOCK_OH - 1) * STRIDE_H + (KH - 1) * DILATION_H + 1;
constexpr int PATCH_LINES = PLANES * PATCH_H;
constexpr int PATCH_BYTES = PATCH_LINES * LINE_BYTES;
constexpr int PIECE_BYTES = PIECE * sizeof(T);

static_assert((PAD_W * PIXEL_ELEMENTS + LEAD) % PIECE == 0 && LINE_PIECES * PIECE_BYTES <= LINE_BYTES);

// From the start of an input row to an element of its line.
__device__ __forceinline__ i64 element_offset(const Conv& conv, int element) {
  if constexpr (PIECE > 1 || (INPUT::W == PIXEL_ELEMENTS && (PIXEL_ELEMENTS == 1 || INPUT::C == 1))) {
    return element;
  } else {
    return conv.input_offset({0, 0, 0, element / PIXEL_ELEMENTS}) +
           element % PIXEL_ELEMENTS * conv.input_channel_stride();
  }
}

// Starts the copies for the tile whose first output pixel is `corner`. The whole block calls it.
__device__ __forceinline__ void load_patch(const Conv& conv, Pixel corner, u8* patch) {
  // The threads that share a line.
  constexpr int LANES = LINE_PIECES <= 16 ? 16 : PATCH_LINES >= WARPS ? 32 : THREADS;
  constexpr int PASSES = ceil_div(LINE_PIECES, LANES);
  // There is no asynchronous copy of two bytes, so this many plain loads wait together.
  constexpr int BATCH = smaller(PASSES, 12);

  const Pixel origin = source_of(corner);
  const int lane = threadIdx.x % LANES;
  const int first = origin.w * PIXEL_ELEMENTS - LEAD + lane * PIECE;
  const u32 row_elements = conv.in_w() * PIXEL_ELEMENTS;
  const T* const image = conv.input() + conv.input_offset({origin.n, 0, 0, 0});
#pragma unroll 1
  for (u32 line = threadIdx.x / LANES; line < PATCH_LINES; line += THREADS / LANES) {
    const int plane = PLANES == 1 ? 0 : line / PATCH_H;
    const Pixel at{0, origin.d + (KD == 1 ? 0 : plane / CHANNEL_PLANES * DILATION_D),
                   origin.h + static_cast<int>(line - plane * PATCH_H), 0};
    const u32 readable = conv.in_input(at) ? row_elements : 0;
    const T* const row = image + conv.input_offset(at) + plane % CHANNEL_PLANES * conv.input_channel_stride();
    T* const to = reinterpret_cast<T*>(patch + line * LINE_BYTES) + lane * PIECE;
#pragma unroll 1
    for (int pass = 0; pass < PASSES; pass += BATCH) {
      const auto is_in_line = [&](int i) { return (pass + i) * LANES + lane < LINE_PIECES; };
      [[maybe_unused]] T held[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        const int along = (pass + i) * LANES * PIECE;
        const bool is_read = static_cast<u32>(first + along) < readable;
        const T* const from = PIECE > 1 ? row + first + along : row + element_offset(conv, first + along);
        if constexpr (PIECE_BYTES == 2) {
          held[i] = is_read ? *from : T{};
        } else if (is_in_line(i)) {
          copy_async<PIECE_BYTES>(to + along, from, is_read);
        }
      }
#pragma unroll
      for (int i = 0; i < BATCH && PIECE_BYTES == 2; ++i) {
        if (is_in_line(i)) to[(pass + i) * LANES] = held[i];
      }
    }
  }
}
