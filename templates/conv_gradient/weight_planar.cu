// The weight gradient of a channels-first 1x1 convolution on Hopper. A channel's pixels are neighbours, so
// both operands are K-major as they lie, in TF32 too. A step stays in one image, and TMA fills it up with
// zeros.
//
// Constants: those of conv_gradient/weight_mainloop.cuh.
#include <conv/vocabulary.cuh>

#include "conv_gradient/weight_mainloop.cuh"

constexpr u32 IMAGE_STEPS = ceil_div(OUT_D * OUT_H * OUT_W, BLOCK_K);
// TMA is slow to fill in rows that a tensor lacks. The rest of a tile makes results that are thrown away.
constexpr int LOADED_ROWS = smaller(BLOCK_M, OUT_CHANNELS) + smaller(BLOCK_N, IN_CHANNELS);

struct PlaneSteps {
  static __device__ u32 of(const Conv& conv) { return conv.params.batch * IMAGE_STEPS; }
};

struct PlaneMainloop : WeightMainloop<PlaneSteps> {
  using Gradients = KMajor<BLOCK_M>;
  using Mma = SharedMma<Gradients, KMajor<BLOCK_N>>;
  static constexpr int STAGE_BYTES = ceil_div(Mma::BYTES, 1024) * 1024;

  struct Loader {
    const Maps& maps;
    int out_channel;
    int in_channel;
    u32 step;

    __device__ Loader(const Conv& conv, const Maps& all_maps, const WorkTile& work, u32 first_step)
        : maps(all_maps),
          out_channel(work.row_tile % CHANNEL_TILES * BLOCK_M),
          in_channel(work.column),
          step(first_step_of(conv, work.row_tile / CHANNEL_TILES) + first_step) {}

    __device__ __forceinline__ void issue_next(u8* stage, Mbarrier* full) {
      const int pixel = step % IMAGE_STEPS * BLOCK_K;
      const int image = step / IMAGE_STEPS;
      mbarrier_expect(full, LOADED_ROWS * BLOCK_K * sizeof(T));
      Cluster::load_for_row(step, stage, maps.weight, full, pixel, out_channel, image);
      Cluster::load_for_column(step, stage + Gradients::BYTES, maps.input, full, pixel, in_channel, image);
      ++step;
    }
  };
};

// The output's gradient takes the weights' place among the maps.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_backward_weight_planar(const __grid_constant__ TensorMap input_map,
                                const __grid_constant__ TensorMap gradient_map,
                                const __grid_constant__ ConvParams params) {
  WgmmaPipeline<PlaneMainloop>{{params}, {input_map, gradient_map, input_map, input_map}}.run();
}
