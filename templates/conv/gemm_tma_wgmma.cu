// Convolution of a channels-last input on Hopper. A tile's rows are BLOCK_M neighbouring output pixels,
// running on over rows and images. A step is BLOCK_K channels of one tap: TMA gathers their inputs by im2col,
// and wgmma reads both operands from shared memory.
//
// Constants: those of conv/geometry.cuh, conv/tma_loads.cuh and conv/wgmma_pipeline.cuh.
#include <conv/vocabulary.cuh>

#include "conv/channel_rows.cuh"
#include "conv/tma_loads.cuh"
#include "conv/wgmma_operands.cuh"

struct Im2colFeed : ConvFeed {
  using Inputs = TermsInnermost<BLOCK_M>;
  using Multiplier = SharedMultiplier<Inputs, TermsInnermost<BLOCK_N>, ROW_PRODUCTS>;
  static constexpr int STAGE_BYTES = ceil_div(Multiplier::BYTES, 1024) * 1024;

  static __device__ void set_up(u8* stages) { pad_rows<STAGES * STAGE_BYTES, THREADS>(stages); }
  static __device__ u32 row_tiles(const Conv& conv) {
    return ceil_div(static_cast<u32>(conv.pixels()), BLOCK_M);
  }
  static __device__ u32 steps(const Conv&, const Job&) { return STEPS; }

  struct Loader {
    TmaLoads loads;
    ReductionStep step;

    __device__ Loader(const Conv& conv, const Maps& maps, const Job& job, u32 first_step)
        : loads(conv, maps.input, maps.weight, job.row_tile * BLOCK_M, job.column), step(first_step) {}

    __device__ __forceinline__ void issue_next(u8* stage, Mbarrier* filled) {
      mbarrier_expect(filled, (BLOCK_M + BLOCK_N) * LOADED_ROW_BYTES);
      loads.issue(step, stage, stage + Inputs::BYTES, filled);
      step.advance();
    }
  };

  struct Rows : PixelRun {
    __device__ Rows(const Conv& conv, const Job& job, int first_row)
        : PixelRun{conv, job.row_tile * BLOCK_M + first_row} {}
  };
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_gemm_tma_wgmma(const __grid_constant__ TensorMap input_map,
                        const __grid_constant__ TensorMap weight_map,
                        const __grid_constant__ TensorMap residual_map,
                        const __grid_constant__ TensorMap output_map,
                        const __grid_constant__ ConvParams params) {
  WgmmaPipeline<Im2colFeed>{{params}, {input_map, weight_map, residual_map, output_map}}.run();
}
