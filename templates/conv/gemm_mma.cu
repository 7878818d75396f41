// Convolution as an implicit GEMM on warp-level tensor cores: output pixels are the rows, a group's output
// channels the columns, and taps times its input channels the reduction.
//
// A block computes BLOCK_M pixels by BLOCK_N channels, BLOCK_K of the reduction at a step. Neighbouring
// blocks share their pixels, so the input comes from memory once. Its WARPS warps form a grid that is WARPS_N
// wide. Two policies make the six strategies:
//   the loader  fills a ring of STAGES steps: by TMA_LOADS, ASYNC_LOADS, or else ordinary ones
//   the tile    lays a stage out and multiplies it: by CMMA, or else by ldmatrix and mma.sync
//
// Constants: those above, BLOCKS_PER_SM, SHARED_BYTES, and those of conv/geometry.cuh and the headers below.
#include <conv/vocabulary.cuh>

#include "conv/mma_loaders.cuh"
#include "conv/mma_output.cuh"
#include "conv/mma_tiles.cuh"

using Tile = Choose<CMMA, CmmaTile, MmaTile>;
using Loader = Choose<TMA_LOADS, TmaLoader<Tile>, Choose<ASYNC_LOADS, AsyncLoader<Tile>, SyncLoader<Tile>>>;

// The output passes through the stages once they are spent. The loader's barriers come last.
constexpr int BARRIERS_AT =
    larger<int>(smaller(STAGES, Loader::STEPS) * Tile::STAGE_BYTES, WARPS * sizeof(EpilogueBuffer));
static_assert(BARRIERS_AT + Loader::BARRIER_BYTES <= SHARED_BYTES);

// One slice of a warp's rows and columns, in registers.
struct Fragments {
  Tile::Fragment input[WARP_M / 16];
  Tile::Fragment weight[WARP_N / 16];
};

using Accumulators = Tile::Accumulators[WARP_M / 16][WARP_N / 16];

__device__ __forceinline__ Fragments load_fragments(const u8* stage, const Share& share, int slice) {
  Fragments fragments;
#pragma unroll
  for (int i = 0; i < WARP_M / 16; ++i)
    fragments.input[i] = Tile::load_input(stage + 16 * i * Tile::ROW_PITCH, share.warp_row, slice);
#pragma unroll
  for (int j = 0; j < WARP_N / 16; ++j) {
    fragments.weight[j] =
        Tile::load_weight(stage + (BLOCK_M + 16 * j) * Tile::ROW_PITCH, share.warp_column, slice);
  }
  return fragments;
}

// Tensor cores would cut f32 operands to TF32, and not round them.
__device__ __forceinline__ Fragments rounded(Fragments fragments) {
  if constexpr (TF32 && !Loader::ROUNDS) {
#pragma unroll
    for (Tile::Fragment& fragment : fragments.input) round_words(fragment.at);
#pragma unroll
    for (Tile::Fragment& fragment : fragments.weight) round_words(fragment.at);
  }
  return fragments;
}

__device__ __forceinline__ void multiply(Accumulators& acc, const Fragments& fragments) {
#pragma unroll
  for (int j = 0; j < WARP_N / 16; ++j) {
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i) Tile::multiply(acc[i][j], fragments.input[i], fragments.weight[j]);
  }
}

// Each slice is multiplied while the next is read, across the steps' barriers too.
__device__ __forceinline__ void reduce(Accumulators& acc, Loader& loader, const Share& share,
                                       const u8* stages) {
#pragma unroll 1
  for (u32 step = 0; step < STAGES - 1; ++step) {
#pragma unroll
    for (int slice = 0; slice < SLICES; ++slice) loader.fetch(step, step, slice);
  }
  Fragments held{};
  Ring<STAGES> ring;
  u32 spent = STAGES - 1;
#pragma unroll 1
  for (u32 step = 0; step < Loader::STEPS; ++step) {
    loader.land(ring);
    __syncthreads();
#pragma unroll
    for (int slice = 0; slice < SLICES; ++slice) {
      const Fragments next = load_fragments(stages + ring.stage * Tile::STAGE_BYTES, share, slice);
      loader.fetch(step + STAGES - 1, spent, slice);
      if (slice > 0 || step > 0) multiply(acc, held);
      held = rounded(next);
    }
    spent = ring.stage;
    ring.advance();
  }
  multiply(acc, held);
  loader.drain();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_gemm_mma(const __grid_constant__ Loader::Map input_map,
                  const __grid_constant__ Loader::Map weight_map, const __grid_constant__ ConvParams params) {
  const Conv conv{params};
  const Share share(conv);
  u8* shared = dynamic_shared();
  Loader loader({conv, share, shared, shared + BARRIERS_AT}, input_map, weight_map);
  wait_for_prior_kernel();
  release_next_kernel();

  Accumulators acc{};
  reduce(acc, loader, share, shared);
  __syncthreads();
  store_warp_tile<Tile>(conv, share, acc, reinterpret_cast<EpilogueBuffer*>(shared)[threadIdx.x / 32]);
}
