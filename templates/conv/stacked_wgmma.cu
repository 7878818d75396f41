// Convolution of stride 1 on Hopper for few output channels, which would leave a product's 64 rows mostly
// empty and make too few columns. Pixels are the rows, and the columns are BLOCK_N channels of all KH taps of
// a filter's column, side by side.
//
// A consumer takes 8 columns of the tile. A slab is every SLABS-th row of those, so that one row down in the
// image is the next slab, in the same thread. Each row of the patch is multiplied once, and each tap's share
// is then added to the slab that it belongs to.
//
// Constants: those of conv/geometry.cuh, conv/patch_source.cuh and conv/sliced_mainloop.cuh; ROWS_AT_ONCE,
// the rows of the patch that are multiplied between two waits.
#include <conv/vocabulary.cuh>

#include "conv/patch_source.cuh"
#include "conv/sliced_mainloop.cuh"

static_assert(BLOCK_OH == 8 * SLABS && BLOCK_OW == 8 * CONSUMERS && STEP_TAPS == KH * KW);
static_assert(PHASES == 1 && WEIGHT_ROWS == BLOCK_N);

struct StackedMainloop : SlicedMainloop<PatchSource, BLOCK_N, true> {
  using Output = WarpgroupOutput<true>;
  using Pixels = KMajor<64, ROW_BYTES, SLABS * PATCH_W>;
  static constexpr int PATCH_ROWS = SLABS + (KH - 1) * DILATION_H;  // Under one thread's slabs.

  // What one row of the patch gives the slabs.
  template <int ROW>
  struct Shares {
    static constexpr int FIRST_TAP = ROW < SLABS ? 0 : (ROW - SLABS) / DILATION_H + 1;
    static constexpr int COUNT = smaller(ROW / DILATION_H + 1, KH) - FIRST_TAP;
    f32 values[larger(COUNT, 1) * BLOCK_N / 2];

    __device__ __forceinline__ void multiply(u64 pixels, u64 weights, bool adds) {
      if constexpr (COUNT > 0) {
        wgmma<T, COUNT * BLOCK_N, false, FLIPPED_FILTER>(values, pixels + ROW * PATCH_W * ROW_BYTES / 16,
                                                         weights + FIRST_TAP * Weights::BYTES / 16, adds);
      }
    }
    __device__ __forceinline__ void add_to(Accumulators& acc) {
      if constexpr (COUNT > 0) {
        wgmma_pin(values);
#pragma unroll
        for (int i = 0; i < COUNT * BLOCK_N / 2; ++i)
          acc[ROW - (FIRST_TAP + i / (BLOCK_N / 2)) * DILATION_H][i % (BLOCK_N / 2)] += values[i];
      }
    }
  };

  struct Mma {
    static constexpr int PENDING = 0;
    u64 first_pixels;
    u64 first_weights;

    __device__ Mma(const u8* stages, int first_row)
        : first_pixels(Pixels::descriptor(stages + first_row / BLOCK_OH * ROW_BYTES)),
          first_weights(Weights::descriptor(stages)) {}

    __device__ __forceinline__ void issue(Accumulators& acc, const Step& step) const {
      if (!step.adds) {
#pragma unroll
        for (int i = 0; i < SLABS * BLOCK_N / 2; ++i) acc[i / (BLOCK_N / 2)][i % (BLOCK_N / 2)] = 0;
      }
      const Places places(step.work, step.index, step.stage_offset);
      add_rows<0>(acc, first_pixels + places.slice / 16, first_weights + places.weights / 16);
    }

    // The rows from ROW on. Those before it whose products are still to be made come in `waiting`.
    template <int ROW, class... Waiting>
    static __device__ __forceinline__ void add_rows(Accumulators& acc, u64 pixels, u64 weights,
                                                    Waiting&... waiting) {
      if constexpr (ROW < PATCH_ROWS && sizeof...(Waiting) < ROWS_AT_ONCE) {
        Shares<ROW> shares;
        add_rows<ROW + 1>(acc, pixels, weights, waiting..., shares);
      } else {
        // Always true. Without a branch, ptxas starts the next rows' products before these are added, runs
        // out of registers, and then waits for every product.
        if (gridDim.y != 2 + ROW) {
          wgmma_fence();
#pragma unroll
          for (int product = 0; product < ROW_PRODUCTS; ++product) {
#pragma unroll
            for (int column = 0; column < KW; ++column) {
              (waiting.multiply(pixels + Pixels::offset(column * DILATION_W, product) / 16,
                                weights + (column * KH * Weights::BYTES + Weights::offset(0, product)) / 16,
                                product > 0 || column > 0),
               ...);
            }
          }
          wgmma_commit();
          wgmma_wait<0>();
          (waiting.add_to(acc), ...);
        }
        if constexpr (ROW < PATCH_ROWS) add_rows<ROW>(acc, pixels, weights);
      }
    }
  };

  struct Rows : PixelBox {
    static constexpr bool ARE_PAIRED = false;

    __device__ Rows(const Conv& problem, const WorkTile& work, int first_row)
        : PixelBox{problem, first_pixel_of(work.row_tile)} {
      first.w += first_row / BLOCK_OH;
    }

    __device__ Pixel pixel(int row) const { return pixel_at(row % 64 / 8 * SLABS + row / 64, row % 8); }
    __device__ bool holds(int row) const { return pixel(row).h < OUT_H && pixel(row).w < OUT_W; }
    // Only pixel operands are read for a row that is not held.
    __device__ ResultOffsets offsets(int row) const {
      return !HAS_PIXEL_OPERANDS || holds(row) ? conv.offsets(pixel(row)) : ResultOffsets{};
    }
  };
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_stacked_wgmma(const __grid_constant__ TensorMap input_map,
                       const __grid_constant__ TensorMap weight_map,
                       const __grid_constant__ TensorMap operand_map,
                       const __grid_constant__ TensorMap output_map,
                       const __grid_constant__ ConvParams params) {
  WgmmaPipeline<StackedMainloop>{{params}, {input_map, weight_map, operand_map, output_map}}.run();
}
