// Convolution of stride 1 on Hopper that loads a tile's input once for all taps of a plane.
//
// A tile is BLOCK_OH x BLOCK_OW pixels of one plane, and a slice the PATCH_H x PATCH_W pixels under it, halo
// and padding included. The swizzle follows the address, so wgmma can start at any pixel, and a tap is only
// another start. A tile that is 8 wide takes 8 columns from each row of the patch. In any other the columns
// run on over the halo, and those that fall there are thrown away.
//
// Constants: those above, and those of conv/geometry.cuh and conv/swapped_feed.cuh.
#include <conv/vocabulary.cuh>

#include "conv/swapped_feed.cuh"

constexpr int TILES_ACROSS = ceil_div(OUT_W, BLOCK_OW);
constexpr int TILES_DOWN = ceil_div(OUT_H, BLOCK_OH);
constexpr int ROW_COLUMNS = BLOCK_OW == 8 ? 8 : PATCH_W;
static_assert(STRIDE_H == 1 && STRIDE_W == 1 && (BLOCK_OH - 1) * ROW_COLUMNS + BLOCK_OW <= BLOCK_N);

__device__ __forceinline__ Pixel first_pixel_of(u32 tile) {
  const Pixel at = pixel_in<u32>(tile, OUT_D, TILES_DOWN, TILES_ACROSS);
  return {at.n, at.d, at.h * BLOCK_OH, at.w * BLOCK_OW};
}

struct PatchSource {
  using Layout = TermsInnermost<BLOCK_N, BLOCK_K * sizeof(T), BLOCK_OW == 8 ? PATCH_W : 8>;
  static constexpr int TAPS = KH * KW;
  static constexpr int SLICES = KD;
  static constexpr int LOADED_BYTES = PATCH_H * PATCH_W * BLOCK_K * sizeof(T);
  static constexpr int BYTES = PATCH_ROOM * BLOCK_K * sizeof(T);

  static __device__ u32 tiles(const Conv& conv) {
    return conv.params.batch * OUT_D * TILES_DOWN * TILES_ACROSS;
  }
  static __device__ constexpr u32 tap_rows(u32 tap) {
    return tap / KW * DILATION_H * PATCH_W + tap % KW * DILATION_W;
  }

  Pixel corner;

  __device__ PatchSource(const Conv&, u32 tile) : corner(source_of(first_pixel_of(tile))) {}

  __device__ __forceinline__ void load(void* to, const TensorMap& map, Mbarrier* done, u32 slice,
                                       int channel) const {
    tma_load(to, map, done, channel, corner.w, corner.h, corner.d + slice * DILATION_D, corner.n);
  }

  struct Columns {
    static constexpr int PIXELS = BLOCK_OH * BLOCK_OW;

    static __device__ u32 place(u32 column) {
      const u32 row = column / ROW_COLUMNS * BLOCK_OW + column % ROW_COLUMNS;
      return PIXELS == BLOCK_N || (column % ROW_COLUMNS < BLOCK_OW && row < PIXELS) ? row : PIXELS;
    }

    const Conv& conv;
    Pixel first;

    __device__ Columns(const Conv& problem, u32 tile) : conv(problem), first(first_pixel_of(tile)) {}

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
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_halo_wgmma(const __grid_constant__ TensorMap input_map, const __grid_constant__ TensorMap weight_map,
                    const __grid_constant__ TensorMap residual_map,
                    const __grid_constant__ TensorMap output_map, const __grid_constant__ ConvParams params) {
  WgmmaPipeline<SwappedFeed<PatchSource>>{{params}, {input_map, weight_map, residual_map, output_map}}.run();
}
