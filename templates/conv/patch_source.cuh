// A `Source` of conv/sliced_mainloop.cuh. A tile is BLOCK_OH x BLOCK_OW pixels of one plane, and a slice the
// patch under it, halo and padding included. The swizzle follows the address, so wgmma can start at any
// pixel, and a tap is only another start.
//
// Under a stride, TMA sorts the patch's pixels into phases, so that those of one tap are neighbours again. A
// phase is PATCH_H x PATCH_W pixels, and products may read on to the slice's PATCH_ROOM-th.
//
// Constants: those above.
#pragma once

#include "conv/channel_rows.cuh"
#include "gemm/multicast.cuh"

constexpr int TILES_ACROSS = ceil_div(OUT_W, BLOCK_OW);
constexpr int TILES_DOWN = ceil_div(OUT_H, BLOCK_OH);
constexpr int PHASES = STRIDE_H * STRIDE_W;
constexpr int PHASE_PIXELS = ceil_div(PATCH_H * PATCH_W, 8) * 8;

__device__ __forceinline__ Pixel first_pixel_of(u32 tile) {
  const Pixel at = pixel_in<u32>(tile, OUT_D, TILES_DOWN, TILES_ACROSS);
  return {at.n, at.d, at.h * BLOCK_OH, at.w * BLOCK_OW};
}

struct PatchSource {
  using Cluster = TileCluster<1, 1>;
  static constexpr int TAPS = KH * KW;
  static constexpr int SLICES = KD;
  static constexpr int LOADED_BYTES = PHASES * PATCH_H * PATCH_W * LOADED_ROW_BYTES;
  static constexpr int BYTES = PATCH_ROOM * ROW_BYTES;

  static __device__ u32 tiles(const Conv& conv) {
    return conv.params.batch * OUT_D * TILES_DOWN * TILES_ACROSS;
  }

  Pixel corner;

  __device__ PatchSource(const Conv&, u32 tile) : corner(source_of(first_pixel_of(tile))) {}

  __device__ __forceinline__ void load(void* to, const TensorMap& map, Mbarrier* done, u32 slice,
                                       int channel) const {
#pragma unroll
    for (int phase = 0; phase < PHASES; ++phase) {
      tma_load(static_cast<T*>(to) + phase * PHASE_PIXELS * BLOCK_K, map, done, channel,
               corner.w + phase % STRIDE_W, corner.h + phase / STRIDE_W, corner.d + slice * DILATION_D,
               corner.n);
    }
  }
};

// A box of output pixels, as an `OutputBuffer` moves them.
struct PixelBox {
  const Conv& conv;
  Pixel first;

  __device__ void load(void* to, const TensorMap& map, Mbarrier* done, int channel) const {
    tma_load(to, map, done, channel, first.w, first.h, first.d, first.n);
  }
  __device__ void store(const TensorMap& map, const void* from, int channel) const {
    tma_store(map, from, channel, first.w, first.h, first.d, first.n);
  }
  __device__ Pixel pixel_at(int down, int across) const {
    return {first.n, first.d, first.h + down, first.w + across};
  }
};
