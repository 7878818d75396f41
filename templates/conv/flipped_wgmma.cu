// conv/swapped_wgmma.cu as a data gradient in TF32 that reads the filter where it lies. wgmma cannot
// transpose TF32, so the weights pass through registers.
//
// Constants: those of conv/geometry.cuh and conv/run_source.cuh.
#include <conv/vocabulary.cuh>

#include "conv/run_source.cuh"
#include "ptx/wgmma_registers.cuh"

static_assert(FLIPPED_FILTER && sizeof(T) == 4);

struct GatheringMainloop : SwappedMainloop<RunSource> {
  // A step is two groups of products, so that each one's weights are read while the other runs.
  struct Mma {
    static constexpr int PENDING = 1;
    static constexpr int FIRST_GROUP = ceil_div(ROW_PRODUCTS, 2);

    const u8* stages;
    u64 pixels;
    u32 fragment_at[4];

    __device__ Mma(const u8* first_stage, int first_row)
        : stages(first_stage), pixels(Pixels::descriptor(first_stage)) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const u32 row = first_row + wgmma_row(i % 2);
        fragment_at[i] = Weights::offset(row, 0) +
                         Swizzled<128>::offset(threadIdx.x % 4 + i / 2 * 4, row % FLIPPED_PANEL / 4) +
                         row % 4 * 4;
      }
    }

    __device__ __forceinline__ void issue(Accumulators& acc, const Step& step) const {
      const Places places(step.work, step.index, step.stage_offset);
      add_products<0, FIRST_GROUP>(acc, places, step.adds);
      if constexpr (ROW_PRODUCTS > 1)
        add_products<FIRST_GROUP, ROW_PRODUCTS - FIRST_GROUP>(acc, places, true);
    }

    template <int FIRST, int COUNT>
    __device__ __forceinline__ void add_products(Accumulators& acc, const Places& places, bool adds) const {
      wgmma_wait<(ROW_PRODUCTS > 1 ? 1 : 0)>();
      Vector<u32, 4> weights[COUNT * SLABS];
#pragma unroll
      for (int i = 0; i < 4 * COUNT * SLABS; ++i) {
        weights[i / 4].at[i % 4] = *reinterpret_cast<const u32*>(
            stages + places.weights + fragment_at[i % 4] + (FIRST + i / 4 / SLABS) * 8 * 128 +
            Weights::offset(i / 4 % SLABS * 64, 0));
      }
      __syncwarp();
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < COUNT * SLABS; ++i) {
        wgmma<T, BLOCK_N>(acc[i % SLABS], weights[i],
                          pixels + (places.slice + Pixels::offset(0, FIRST + i / SLABS)) / 16,
                          adds || i >= SLABS);
      }
      wgmma_commit();
    }
  };
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_flipped_wgmma(const __grid_constant__ TensorMap input_map,
                       const __grid_constant__ TensorMap weight_map,
                       const __grid_constant__ TensorMap operand_map,
                       const __grid_constant__ TensorMap output_map,
                       const __grid_constant__ ConvParams params) {
  WgmmaPipeline<GatheringMainloop>{{params}, {input_map, weight_map, operand_map, output_map}}.run();
}
