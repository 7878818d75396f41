// Convolution of stride 1 on Hopper that loads a tile's input once for all taps of a plane.
//
// A tile is BLOCK_OH x BLOCK_OW pixels of one plane, and a slice the PATCH_H x PATCH_W pixels under it, halo
// and padding included. The swizzle follows the address, so wgmma can start at any pixel, and a tap is only
// another start.
//
// Constants: those above, and those of conv/geometry.cuh, conv/patch_tile.cuh and conv/swapped_feed.cuh.
#include <conv/vocabulary.cuh>

#include "conv/patch_tile.cuh"
#include "conv/swapped_feed.cuh"

static_assert(STRIDE_H == 1 && STRIDE_W == 1);

struct PatchSource {
  using Columns = PatchColumns;
  using Layout = TermsInnermost<BLOCK_N, BLOCK_K * sizeof(T), GROUP_PIXELS>;
  static constexpr int TAPS = KH * KW;
  static constexpr int SLICES = KD;
  static constexpr int LOADED_BYTES = PATCH_H * PATCH_W * BLOCK_K * sizeof(T);
  static constexpr int BYTES = PATCH_ROOM * BLOCK_K * sizeof(T);

  static __device__ u32 tiles(const Conv& conv) { return patch_tiles(conv); }
  static __device__ constexpr u32 tap_rows(u32 tap) {
    return tap / KW * DILATION_H * PATCH_W + tap % KW * DILATION_W;
  }

  Pixel corner;

  __device__ PatchSource(const Conv&, u32 tile) : corner(source_of(first_pixel_of(tile))) {}

  __device__ __forceinline__ void load(void* to, const TensorMap& map, Mbarrier* done, u32 slice,
                                       int channel) const {
    tma_load(to, map, done, channel, corner.w, corner.h, corner.d + slice * DILATION_D, corner.n);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_halo_wgmma(const __grid_constant__ TensorMap input_map, const __grid_constant__ TensorMap weight_map,
                    const __grid_constant__ TensorMap residual_map,
                    const __grid_constant__ TensorMap output_map, const __grid_constant__ ConvParams params) {
  WgmmaPipeline<SwappedFeed<PatchSource>>{{params}, {input_map, weight_map, residual_map, output_map}}.run();
}
