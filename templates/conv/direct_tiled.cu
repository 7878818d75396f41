// Convolution on CUDA cores, for every problem.
//
// A block owns BLOCK_N channels of one group by BLOCK_OW output columns, which run on over rows, planes and
// images. Each step brings BLOCK_K terms of the reduction into one of STAGES buffers, and each thread adds
// their outer products to its THREAD_N x THREAD_OW sums. Where outputs are too few to fill the GPU, SLICES
// sets of threads share each step's terms, and a cluster of SPLIT_K blocks shares the steps. The parts are
// added in a fixed order.
//
// blockIdx.x counts a cluster's blocks, then channel tiles, groups and column tiles; blockIdx.y continues it.
//
// Constants: those above, BLOCKS_PER_SM, SHARED_BYTES, and those of conv/geometry.cuh and the headers below.
#include <conv/vocabulary.cuh>

#include "conv/direct_loads.cuh"
#include "conv/direct_output.cuh"

// What the end of a tile needs. It waits in shared memory, since the products leave no register to spare.
struct EpilogueState {
  Block block;
  ChannelValues per_channel[BLOCK_N];
};

// Shared memory holds the stages, which the parts later overwrite, and then the `EpilogueState`.
constexpr int STATE_AT = sizeof(Acc) * larger(STAGES * STAGE_SIZE, PARTS_SIZE);
static_assert(STATE_AT + sizeof(EpilogueState) <= SHARED_BYTES);

constexpr int MOST_STEPS = ceil_div(STEPS, SPLIT_K);
constexpr bool REUSES_STAGES = MOST_STEPS > STAGES;
static_assert(!REUSES_STAGES || STAGES >= 2);

// A chunk is the terms whose weights one shared load brings.
constexpr int CHUNK = SLICES == 1 ? QUAD : smaller(QUAD, SLICE_K & -SLICE_K);
// A round is the terms that are unrolled. With more, the assembler lifts all their loads to the front.
constexpr int ROUND = 4;
constexpr int ROUNDS = SLICE_K / ROUND;

// A thread's view of one stage.
struct Factors {
  const Acc* inputs;
  const Acc* weights;

  __device__ __forceinline__ Factors(int stage, ThreadTile thread_tile)
      : inputs(shared_sums() + stage * STAGE_SIZE + thread_tile.slice * SLICE_K * BLOCK_OW +
               thread_tile.column(0)),
        weights(shared_sums() + stage * STAGE_SIZE + WEIGHTS_AT + thread_tile.channel_set * WEIGHT_SET_SIZE +
                thread_tile.slice * SLICE_K) {}

  template <int TERMS>
  __device__ __forceinline__ void add_chunk(Accumulators& acc, int first) const {
    Vector<Acc, CHUNK> weight[THREAD_N];
#pragma unroll
    for (int n = 0; n < THREAD_N; ++n) weight[n] = vector_at<CHUNK>(weights + n * WEIGHT_PITCH + first);
#pragma unroll
    for (int k = 0; k < TERMS; ++k) {
#pragma unroll
      for (int span = 0; span < SPANS; ++span) {
        const Vector<Acc, SPAN> input = vector_at<SPAN>(inputs + (first + k) * BLOCK_OW + span * SPAN_PITCH);
#pragma unroll
        for (int n = 0; n < THREAD_N; ++n) {
#pragma unroll
          for (int i = 0; i < SPAN; ++i) acc[n][span * SPAN + i] += weight[n].at[k] * input.at[i];
        }
      }
    }
  }

  template <int TERMS>
  __device__ __forceinline__ void add_terms(Accumulators& acc, int first) const {
#pragma unroll
    for (int chunk = 0; chunk < TERMS / CHUNK; ++chunk) add_chunk<CHUNK>(acc, first + chunk * CHUNK);
    if constexpr (TERMS % CHUNK != 0) add_chunk<TERMS % CHUNK>(acc, first + TERMS / CHUNK * CHUNK);
  }

  // Adds the slice's terms, and calls `pause` once, before the round `pause_at`.
  template <class Pause>
  __device__ __forceinline__ void add_all(Accumulators& acc, int pause_at, Pause pause) const {
    if constexpr (ROUNDS == 0) pause();
#pragma unroll 1
    for (int round = 0; round < ROUNDS; ++round) {
      if (round == pause_at) pause();
      add_terms<ROUND>(acc, round * ROUND);
    }
    add_terms<SLICE_K % ROUND>(acc, ROUNDS * ROUND);
  }
};

// Each way to run the reduction calls `meanwhile` once, while its first loads are in flight.

// Loads wait in registers while the step before them is multiplied.
template <class Meanwhile>
__device__ __forceinline__ void reduce_through_registers(Accumulators& acc, const Loads& loads,
                                                         ThreadTile thread_tile, Meanwhile meanwhile) {
  Loads::Held held;
  if constexpr (STEPS > 0) loads.fetch(held, 0);
  meanwhile();
#pragma unroll 1
  for (int step = 0; step < loads.steps(); ++step) {
    const int stage = step % STAGES;
    loads.deposit(held, stage);
    __syncthreads();
    if (MOST_STEPS > 1 && step + 1 < loads.steps()) loads.fetch(held, step + 1);
    Factors(stage, thread_tile).add_all(acc, 0, [] {});
  }
}

// Copies run STAGES - 1 steps ahead, or all start at once if each step has a stage of its own.
template <class Meanwhile>
__device__ __forceinline__ void reduce_with_copies(Accumulators& acc, const Loads& loads,
                                                   ThreadTile thread_tile, Meanwhile meanwhile) {
  constexpr int AHEAD = REUSES_STAGES ? STAGES - 1 : STAGES;
#pragma unroll 1
  for (int step = 0; step < AHEAD; ++step) {
    if (step < loads.steps()) loads.copy(step, step);
    copy_async_commit();
  }
  meanwhile();

  // Warps start their copies in different rounds, so that some multiply while others wait on the load unit.
  // With two stages the next step needs the copies, so they all start in this one's first half.
  const int warp = threadIdx.x / 32;
  const int copy_round = (warp + warp / 4) % larger(1, STAGES == 2 ? ROUNDS / 2 : ROUNDS);
  int stage = 0;
  int free_stage = STAGES - 1;
#pragma unroll 1
  for (int step = 0; step < loads.steps(); ++step) {
    copy_async_wait<AHEAD - 1>();
    __syncthreads();
    Factors(stage, thread_tile).add_all(acc, copy_round, [&] {
      if (REUSES_STAGES && step + AHEAD < loads.steps()) loads.copy(free_stage, step + AHEAD);
    });
    copy_async_commit();
    free_stage = stage;
    stage = stage + 1 == STAGES ? 0 : stage + 1;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_direct_tiled(const __grid_constant__ ConvParams params) {
  const Conv conv{params};
  const Block block;
  if (block.first_pixel >= static_cast<u64>(conv.pixels())) return;

  EpilogueState& state = *reinterpret_cast<EpilogueState*>(dynamic_shared() + STATE_AT);
  const ThreadTile thread_tile;
  const Loads loads(conv, block);
  const auto save_epilogue_state = [&] {
    if (threadIdx.x == 0) state.block = block;
#pragma unroll 1
    for (int n = threadIdx.x; n < BLOCK_N; n += THREADS) {
      state.per_channel[n] = load_channel_values(conv, block.first_channel() + n);
    }
  };

  Accumulators acc = {};
  wait_for_prior_kernel();
  if constexpr (ASYNC) {
    reduce_with_copies(acc, loads, thread_tile, save_epilogue_state);
  } else {
    reduce_through_registers(acc, loads, thread_tile, save_epilogue_state);
  }

  __syncthreads();
  write_part(acc, shared_sums(), thread_tile);
  __syncthreads();
  // Not sooner: blocks that wait beside these would crowd onto the SMs that happen to be idle.
  release_next_kernel();
  store_tile(conv, state.block, shared_sums(), state.per_channel);
}
