// conv/gemm_tma_wgmma.cu with the operands swapped.
//
// Constants: those of conv/geometry.cuh and conv/run_source.cuh.
#include <conv/vocabulary.cuh>

#include "conv/run_source.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_swapped_wgmma(const __grid_constant__ TensorMap input_map,
                       const __grid_constant__ TensorMap weight_map,
                       const __grid_constant__ TensorMap operand_map,
                       const __grid_constant__ TensorMap output_map,
                       const __grid_constant__ ConvParams params) {
  WgmmaPipeline<SwappedMainloop<RunSource>>{{params}, {input_map, weight_map, operand_map, output_map}}.run();
}
