// Convolution on Hopper that loads a tile's input once for all taps of a plane.
//
// A tile that is 8 wide takes 8 columns from each row of its patch. In any other the columns run on over the
// halo, and those that fall there are thrown away.
//
// Constants: those of conv/geometry.cuh, conv/patch_source.cuh and conv/swapped_mainloop.cuh.
#include <conv/vocabulary.cuh>

#include "conv/patch_source.cuh"
#include "conv/swapped_mainloop.cuh"

constexpr int ROW_COLUMNS = BLOCK_OW == 8 ? 8 : PATCH_W;
static_assert((BLOCK_OH - 1) * ROW_COLUMNS + BLOCK_OW <= BLOCK_N);

struct HaloSource : PatchSource {
  using Layout = KMajor<BLOCK_N, ROW_BYTES, BLOCK_OW == 8 ? PATCH_W : 8>;
  using PatchSource::PatchSource;

  static __device__ constexpr u32 tap_rows(u32 tap) {
    const u32 down = tap / KW * DILATION_H;
    const u32 across = tap % KW * DILATION_W;
    return (down % STRIDE_H * STRIDE_W + across % STRIDE_W) * PHASE_PIXELS + down / STRIDE_H * PATCH_W +
           across / STRIDE_W;
  }

  struct Columns : PixelBox {
    static constexpr int PIXELS = BLOCK_OH * BLOCK_OW;
    static constexpr u32 IMAGE_COLUMNS = BLOCK_N;

    static __device__ u32 place(u32 column) {
      const u32 row = column / ROW_COLUMNS * BLOCK_OW + column % ROW_COLUMNS;
      return PIXELS == BLOCK_N || (column % ROW_COLUMNS < BLOCK_OW && row < PIXELS) ? row : PIXELS;
    }

    __device__ Columns(const Conv& problem, u32 tile) : PixelBox{problem, first_pixel_of(tile)} {}

    __device__ u32 first_column() const { return first.n * IMAGE_COLUMNS; }
    __device__ Pixel pixel(u32 column) const { return pixel_at(column / ROW_COLUMNS, column % ROW_COLUMNS); }
    __device__ bool holds(u32 column) const {
      return place(column) < PIXELS && pixel(column).h < OUT_H && pixel(column).w < OUT_W;
    }
    __device__ ResultOffsets offsets(u32 column) const { return conv.offsets(pixel(column)); }
  };
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_halo_wgmma(const __grid_constant__ TensorMap input_map, const __grid_constant__ TensorMap weight_map,
                    const __grid_constant__ TensorMap operand_map,
                    const __grid_constant__ TensorMap output_map, const __grid_constant__ ConvParams params) {
  WgmmaPipeline<SwappedMainloop<HaloSource>>{{params}, {input_map, weight_map, operand_map, output_map}}
      .run();
}
