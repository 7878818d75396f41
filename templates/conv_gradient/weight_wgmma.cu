// The weight gradient of a 16-bit channels-last convolution on Hopper. wgmma transposes both operands.
//
// Constants: those of conv_gradient/weight_pixels.cuh.
#include <conv/vocabulary.cuh>

#include "conv_gradient/weight_pixels.cuh"

struct TransposedMainloop : PixelMainloop {
  using Mma = SharedMma<Gradients, Inputs>;
};

// The output's gradient takes the weights' place among the maps.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_backward_weight_wgmma(const __grid_constant__ TensorMap input_map,
                               const __grid_constant__ TensorMap gradient_map,
                               const __grid_constant__ ConvParams params) {
  WgmmaPipeline<TransposedMainloop>{{params}, {input_map, gradient_map, input_map, input_map}}.run();
}
