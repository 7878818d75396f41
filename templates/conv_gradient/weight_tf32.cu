// The weight gradient of a channels-last convolution in TF32 on Hopper, where wgmma transposes nothing. So
// the output's gradient passes through registers, and the consumers transpose each step's input into one of
// two buffers while the products of the step before run.
//
// A product takes its 8 pixels in the order 0, 2, 4, 6, 1, 3, 5, 7, which keeps the reads free of bank
// conflicts.
//
// Constants: those of conv_gradient/weight_pixels.cuh.
#include <conv/vocabulary.cuh>

#include "conv_gradient/weight_pixels.cuh"
#include "ptx/wgmma_registers.cuh"

static_assert(BLOCK_K == 32 && PANEL == 32 && TEAMS == 1);

struct TransposingMainloop : PixelMainloop {
  using Lines = Swizzled<128>;
  using Four = Vector<u32, 4>;
  static constexpr int EXTRA_BYTES = 2 * Inputs::BYTES;

  struct Mma {
    static constexpr int PENDING = 1;
    static constexpr int PRODUCTS = BLOCK_K / 8;
    static constexpr int BARRIER = 1;

    u8* stages;
    u32 fragment_at[4];
    mutable u32 buffer = 0;  // In bytes. It alternates from tile to tile too.

    __device__ Mma(u8* first_stage, int first_row) : stages(first_stage) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const u32 row = first_row + wgmma_row(i % 2);
        fragment_at[i] = row / 32 * Gradients::PANEL_BYTES +
                         Lines::offset(threadIdx.x % 4 * 2 + i / 2, row % 32 / 4) + row % 4 * 4;
      }
    }

    // A thread takes 4 pixels of 4 channels. Each 8 lanes read 8 different pieces of their rows, and write
    // so.
    static __device__ __forceinline__ void transpose(const u8* from, u8* to) {
      const u32 piece = threadIdx.x % 8;
      const u32 channels = (piece & 6) ^ threadIdx.x / 8 % 8;
#pragma unroll
      for (int first = 0; first < Inputs::PANELS; first += TEAM_THREADS / 64) {
        const u32 panel = first + threadIdx.x / 64;
        if (first + TEAM_THREADS / 64 > Inputs::PANELS && panel >= Inputs::PANELS) break;
        Four pixels[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          pixels[i] =
              *reinterpret_cast<const Four*>(from + panel * Inputs::PANEL_BYTES +
                                             Lines::offset(piece / 2 * 8 + piece % 2 + 2 * i, channels));
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          *reinterpret_cast<Four*>(to + panel * Inputs::PANEL_BYTES +
                                   Lines::offset(4 * channels + i, piece)) = {
              {pixels[0].at[i], pixels[1].at[i], pixels[2].at[i], pixels[3].at[i]}};
        }
      }
      fence_async_shared();
    }

    __device__ __forceinline__ void issue(Accumulators& acc, const Step& step) const {
      const u8* const stage = stages + step.stage_offset;
      u8* const inputs = stages + STAGES * STAGE_BYTES + buffer;
      buffer = Inputs::BYTES - buffer;
      transpose(stage + Gradients::BYTES, inputs);
      // Before the barrier, so that past it no consumer reads the other buffer.
      wgmma_wait<0>();
      Four gradients[PRODUCTS][SLABS];
#pragma unroll
      for (int i = 0; i < 4 * PRODUCTS * SLABS; ++i) {
        const int product = i / 4 / SLABS;
        const int slab = i / 4 % SLABS;
        gradients[product][slab].at[i % 4] = *reinterpret_cast<const u32*>(
            stage + fragment_at[i % 4] + product * 8 * 128 + slab * 2 * Gradients::PANEL_BYTES);
      }
      __syncwarp();
      named_barrier_wait(BARRIER, TEAM_THREADS);
      const u64 descriptor = Lines::descriptor(inputs);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < PRODUCTS * SLABS; ++i) {
        wgmma<T, BLOCK_N>(acc[i % SLABS], gradients[i / SLABS][i % SLABS], descriptor + i / SLABS * 2,
                          step.adds || i >= SLABS);
      }
      wgmma_commit();
    }
  };
};

// The output's gradient takes the weights' place among the maps.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_backward_weight_tf32(const __grid_constant__ TensorMap input_map,
                              const __grid_constant__ TensorMap gradient_map,
                              const __grid_constant__ ConvParams params) {
  WgmmaPipeline<TransposingMainloop>{{params}, {input_map, gradient_map, input_map, input_map}}.run();
}
