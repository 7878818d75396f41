// The operands of conv_gradient/weight_grouped.cu. A stage holds the output's gradient for BLOCK_OH x
// BLOCK_OW pixels of one image, and then the input under them, halo included.
//
// Constants:
//   IN_PITCH, OUT_PITCH  channels from one group of the operand to the next
//   INPUT_CHANNELS, GRADIENT_CHANNELS  those that a block loads of each pixel
//   INPUT_BYTES, GRADIENT_BYTES        from one pixel of a stage to the next
//   LINE_BYTES           from one row of the input to the next
#pragma once

#include "conv_gradient/weight_part.cuh"
#include "ptx/async_copy.cuh"

constexpr int SLICE = 32 / sizeof(T);  // The pixels of one product.
constexpr int TILE_PIXELS = BLOCK_OH * BLOCK_OW;
constexpr int SLICES = ceil_div(TILE_PIXELS, SLICE);
constexpr int PATCH_H = (BLOCK_OH - 1) * STRIDE_H + (KH - 1) * DILATION_H + 1;
constexpr int PATCH_W = (BLOCK_OW - 1) * STRIDE_W + (KW - 1) * DILATION_W + 1;
constexpr int PATCH_START = SLICES * SLICE * GRADIENT_BYTES;
constexpr int STAGE_BYTES = PATCH_START + PATCH_H * LINE_BYTES;

// Where an input pixel lies in a stage. A row is sorted by the column modulo the stride, so that neighbouring
// outputs read neighbours at every tap.
__device__ constexpr u32 patch_offset(u32 row, u32 column) {
  return row * LINE_BYTES +
         (column % STRIDE_W * ceil_div(PATCH_W, STRIDE_W) + column / STRIDE_W) * INPUT_BYTES;
}

// The first output pixel of a tile. Tiles count columns, then rows and images.
__device__ __forceinline__ Pixel tile_corner(const Conv& conv, u32 tile) {
  const Pixel at = pixel_in<u32>(tile, 1, ceil_div(conv.out_h(), BLOCK_OH), ceil_div(conv.out_w(), BLOCK_OW));
  return {at.n, 0, at.h * BLOCK_OH, at.w * BLOCK_OW};
}

// Whether a pixel of the tile is one of the output.
__device__ __forceinline__ bool is_output(const Conv& conv, Pixel corner, u32 pixel) {
  return (TILE_PIXELS % SLICE == 0 || pixel < TILE_PIXELS) &
         (OUT_H % BLOCK_OH == 0 && OUT_H > 0 ||
          corner.h + static_cast<int>(pixel / BLOCK_OW) < conv.out_h()) &
         (OUT_W % BLOCK_OW == 0 && OUT_W > 0 || corner.w + static_cast<int>(pixel % BLOCK_OW) < conv.out_w());
}

// One thread's share of an operand: the same 16 bytes of every SPREAD-th pixel.
template <bool IS_INPUT>
class PatchLoader {
  static constexpr int WIDTH = 16 / sizeof(T);
  static constexpr int PIECES = (IS_INPUT ? INPUT_CHANNELS : GRADIENT_CHANNELS) / WIDTH;
  static constexpr int SPREAD = THREADS / PIECES;
  static constexpr int COLUMNS = IS_INPUT ? PATCH_W : BLOCK_OW;
  static constexpr int PIXELS = IS_INPUT ? PATCH_H * PATCH_W : SLICES * SLICE;

 public:
  __device__ PatchLoader(const Conv& conv, u32 first_channel)
      : conv_(conv), channel_(first_channel + threadIdx.x % PIECES * WIDTH) {}

  // Starts the loads for the tile at `corner`.
  __device__ __forceinline__ void fetch(u8* stage, Pixel corner) const {
    const Pixel first = IS_INPUT ? source_of(corner) : corner;
    const T* const start = (IS_INPUT ? conv_.input() : conv_.output()) + offset(first) + channel_;
    const bool has_channel = channel_ < GROUPS * (IS_INPUT ? IN_PITCH : OUT_PITCH);
    for_each_piece(stage, [&](u8* piece, u32 pixel) {
      const Pixel at{0, 0, static_cast<int>(pixel / COLUMNS), static_cast<int>(pixel % COLUMNS)};
      const bool exists =
          IS_INPUT ? conv_.in_input({0, 0, first.h + at.h, first.w + at.w}) : is_output(conv_, corner, pixel);
      copy_async<16>(piece, start + offset(at), has_channel & exists);
    });
  }

  // Rounds what this thread has loaded, since tensor cores would cut it to TF32.
  __device__ __forceinline__ void round(u8* stage) const {
    for_each_piece(stage, [](u8* piece, u32) {
      const Vector<f32, 4> values = *reinterpret_cast<const Vector<f32, 4>*>(piece);
      Vector<u32, 4> rounded;
#pragma unroll
      for (int i = 0; i < 4; ++i) rounded.at[i] = round_to_tf32(values.at[i]);
      *reinterpret_cast<Vector<u32, 4>*>(piece) = rounded;
    });
  }

 private:
  __device__ i64 offset(Pixel at) const {
    return IS_INPUT ? conv_.input_offset(at) : conv_.offsets(at).output;
  }

  template <class Visit>
  static __device__ __forceinline__ void for_each_piece(u8* stage, const Visit& visit) {
    if (THREADS % PIECES != 0 && threadIdx.x >= SPREAD * PIECES) return;
    u8* const first = stage + (IS_INPUT ? PATCH_START : 0) + threadIdx.x % PIECES * 16;
#pragma unroll 4
    for (u32 pixel = threadIdx.x / PIECES; pixel < PIXELS; pixel += SPREAD)
      visit(first + (IS_INPUT ? patch_offset(pixel / COLUMNS, pixel % COLUMNS) : pixel * GRADIENT_BYTES),
            pixel);
  }

  const Conv& conv_;
  u32 channel_;
};
