// Convolution of a channels-last input on Hopper. A tile's rows are BLOCK_M neighbouring output pixels,
// running on over rows and images. A step is BLOCK_K channels of one tap: TMA gathers their inputs by im2col,
// and wgmma reads both operands from shared memory.
//
// Constants: those of conv/geometry.cuh, conv/tma_loads.cuh and conv/wgmma_mainloop.cuh.
#include <conv/vocabulary.cuh>

#include "conv/channel_rows.cuh"
#include "conv/tma_loads.cuh"
#include "conv/wgmma_mainloop.cuh"

struct Im2colMainloop : ConvMainloop {
  using Inputs = KMajor<BLOCK_M>;
  using Mma = SharedMma<Inputs, KMajor<BLOCK_N>, ROW_PRODUCTS>;
  static constexpr int STAGE_BYTES = ceil_div(Mma::BYTES, 1024) * 1024;

  static __device__ void set_up(u8* stages) { pad_rows<STAGES * STAGE_BYTES, THREADS>(stages); }
  static __device__ u32 row_tiles(const Conv& conv) {
    return ceil_div(static_cast<u32>(conv.pixels()), BLOCK_M);
  }
  static __device__ u32 steps(const Conv&, const WorkTile&) { return STEPS; }

  struct Loader {
    TmaLoads loads;
    ReductionStep step;

    __device__ Loader(const Conv& conv, const Maps& maps, const WorkTile& work, u32 first_step)
        : loads(conv, maps.input, maps.weight, work.row_tile * BLOCK_M, work.column), step(first_step) {}

    __device__ __forceinline__ void issue_next(u8* stage, Mbarrier* full) {
      mbarrier_expect(full, (BLOCK_M + BLOCK_N) * LOADED_ROW_BYTES);
      loads.issue(step, stage, stage + Inputs::BYTES, full);
      step.advance();
    }
  };

  struct Rows : PixelRun {
    __device__ Rows(const Conv& conv, const WorkTile& work, int first_row)
        : PixelRun{conv, work.row_tile * BLOCK_M + first_row} {}
  };
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_gemm_tma_wgmma(const __grid_constant__ TensorMap input_map,
                        const __grid_constant__ TensorMap weight_map,
                        const __grid_constant__ TensorMap operand_map,
                        const __grid_constant__ TensorMap output_map,
                        const __grid_constant__ ConvParams params) {
  WgmmaPipeline<Im2colMainloop>{{params}, {input_map, weight_map, operand_map, output_map}}.run();
}
