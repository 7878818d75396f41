// A tile of BLOCK_OH x BLOCK_OW pixels of one plane as wgmma's BLOCK_N columns, over a patch of input whose
// rows are PATCH_W pixels apart. A tile that is 8 wide takes 8 columns from each row of the patch. In any
// other the columns run on over the halo, and those that fall there are thrown away.
#pragma once

#include "conv/output_buffer.cuh"

constexpr int TILES_ACROSS = ceil_div(OUT_W, BLOCK_OW);
constexpr int TILES_DOWN = ceil_div(OUT_H, BLOCK_OH);
constexpr int ROW_COLUMNS = BLOCK_OW == 8 ? 8 : PATCH_W;
constexpr int GROUP_PIXELS = BLOCK_OW == 8 ? PATCH_W : 8;  // From 8 columns to the next, in the patch.
static_assert((BLOCK_OH - 1) * ROW_COLUMNS + BLOCK_OW <= BLOCK_N);

__device__ __forceinline__ Pixel first_pixel_of(u32 tile) {
  const Pixel at = pixel_in<u32>(tile, OUT_D, TILES_DOWN, TILES_ACROSS);
  return {at.n, at.d, at.h * BLOCK_OH, at.w * BLOCK_OW};
}

__device__ __forceinline__ u32 patch_tiles(const Conv& conv) {
  return conv.params.batch * OUT_D * TILES_DOWN * TILES_ACROSS;
}

// As `SwappedOutput` and `RelayedOutput` take them.
struct PatchColumns {
  static constexpr int PIXELS = BLOCK_OH * BLOCK_OW;

  static __device__ u32 place(u32 column) {
    const u32 row = column / ROW_COLUMNS * BLOCK_OW + column % ROW_COLUMNS;
    return PIXELS == BLOCK_N || (column % ROW_COLUMNS < BLOCK_OW && row < PIXELS) ? row : PIXELS;
  }

  const Conv& conv;
  Pixel first;

  __device__ PatchColumns(const Conv& problem, u32 tile) : conv(problem), first(first_pixel_of(tile)) {}

  __device__ void load(void* to, const TensorMap& map, Mbarrier* done, int channel) const {
    tma_load(to, map, done, channel, first.w, first.h, first.d, first.n);
  }
  __device__ void store(const TensorMap& map, const void* from, int channel) const {
    tma_store(map, from, channel, first.w, first.h, first.d, first.n);
  }

  __device__ Pixel pixel(u32 column) const {
    return {first.n, first.d, first.h + static_cast<int>(column / ROW_COLUMNS),
            first.w + static_cast<int>(column % ROW_COLUMNS)};
  }
  __device__ bool holds(u32 column) const {
    return place(column) < PIXELS && pixel(column).h < OUT_H && pixel(column).w < OUT_W;
  }
  __device__ Site site(u32 column) const { return conv.site(pixel(column)); }
};
