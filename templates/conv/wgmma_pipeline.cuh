// The body of Hopper's convolution kernels: a matrix product whose operands a `Feed` gathers. In a forward
// convolution output pixels are the rows, output channels the columns, and taps times input channels the
// reduction.
//
// A tile is BLOCK_M rows by BLOCK_N columns, and blocks take tiles in turn until none is left. A job is one
// pass over a tile. One producer warp keeps a ring of STAGES steps filled by TMA. CONSUMERS warpgroups share
// a tile's rows and multiply with wgmma. With two TEAMS of consumers, each takes every other job, so that
// one's epilogue runs beside the other's products. With SPLIT_K, a cluster of that many blocks shares one
// tile's steps, and its blocks take the consumers in turn to add their shares in a fixed order.
//
// Constants: those above, PARTS_REUSE_STAGES, BLOCKS_PER_SM, SHARED_BYTES, and those of
// conv/warpgroup_output.cuh.
//
// A `Feed` has what `ConvFeed` has, and:
//   STAGE_BYTES, row_tiles(conv), steps(conv, job)
//   Loader{conv, maps, job, first step}.issue_next(stage, barrier)
//   Multiplier{stages, first row}.issue(sums, step), which commits its products and leaves at
//     most PENDING groups of them running
//   Rows{conv, job, first row}, as its `Output` takes them
#pragma once

#include "common/ring.cuh"
#include "conv/warpgroup_output.cuh"
#include "ptx/cluster.cuh"
#include "ptx/wgmma.cuh"

constexpr int WARPGROUPS = CONSUMERS * TEAMS;
constexpr int TEAM_THREADS = 128 * CONSUMERS;
constexpr int THREADS = 128 * WARPGROUPS + 32;
constexpr int SLABS = BLOCK_M / CONSUMERS / 64;

static_assert(BLOCK_M % (64 * CONSUMERS) == 0 && BLOCK_N % 8 == 0);
static_assert(STAGES >= 2 && TEAMS <= 2 && (SPLIT_K == 1 || TEAMS == 1));

using Sums = f32[SLABS][BLOCK_N / 2];

struct Job {
  u32 row_tile;
  int column;
  u32 pass;
  u32 number;  // Among the block's jobs.
};

struct Step {
  const Job& job;
  u32 index;  // Among the job's steps.
  u32 stage_offset;
  bool adds;  // Whether there are sums already.
};

// For a product whose rows are pixels and whose columns are channels.
struct ConvFeed {
  using Output = WarpgroupOutput<SLABS>;
  static constexpr int COLUMN_STEP = BLOCK_N;
  static constexpr int COLUMN_TILES = ceil_div(OUT_CHANNELS, BLOCK_N);
  static constexpr int PASSES = 1;
  static constexpr int EXTRA_BYTES = 0;  // Of its own, after the stages.
  static constexpr bool MAY_HAVE_NO_STEPS = false;

  // Every thread calls this before the first load.
  static __device__ void set_up(u8* /*stages*/) {}
};

template <class Feed>
struct WgmmaPipeline {
  using Output = typename Feed::Output;
  static constexpr int FIRST_TURN_BARRIER = 1 + WARPGROUPS;

  // Shared memory, in this order: the feed's, the other blocks' parts, the output buffers, then this.
  struct Control {
    typename Output::Shared output[WARPGROUPS];
    Mbarrier filled[STAGES];
    Mbarrier emptied[STAGES];
  };
  static constexpr int PARTS_BYTES = ceil_div(CONSUMERS, SPLIT_K) * (SPLIT_K - 1) * 128 * sizeof(Sums);
  static constexpr int FEED_BYTES = STAGES * Feed::STAGE_BYTES + Feed::EXTRA_BYTES;
  static constexpr int PARTS_AT = PARTS_REUSE_STAGES ? 0 : FEED_BYTES;
  static constexpr int BUFFERS_AT = larger(FEED_BYTES, PARTS_AT + PARTS_BYTES);
  static constexpr int CONTROL_AT = BUFFERS_AT + WARPGROUPS * Output::BUFFER_BYTES;
  static_assert(CONTROL_AT + sizeof(Control) <= SHARED_BYTES && Feed::STAGE_BYTES % 1024 == 0);
  static_assert(SPLIT_K == 1 || Feed::PASSES == 1);

  const Conv& conv;
  const Maps& maps;
  u8* shared = dynamic_shared();
  Control& control = *reinterpret_cast<Control*>(shared + CONTROL_AT);

  // This block's share of the work. Neighbouring tiles share their rows, so the input comes from memory
  // once.
  u32 tiles = Feed::row_tiles(conv) * Feed::COLUMN_TILES;
  u32 first_tile = blockIdx.x / SPLIT_K;
  u32 tile_stride = gridDim.x / SPLIT_K;
  u32 part = blockIdx.x % SPLIT_K;

  // This block's jobs count from 0.
  __device__ __forceinline__ u32 tile_of(u32 number) const {
    return first_tile + number / Feed::PASSES * tile_stride;
  }
  __device__ __forceinline__ Job job_of(u32 number) const {
    const u32 tile = tile_of(number);
    return {tile / Feed::COLUMN_TILES, static_cast<int>(tile % Feed::COLUMN_TILES * Feed::COLUMN_STEP),
            number % Feed::PASSES, number};
  }
  __device__ __forceinline__ u32 first_step_of(const Job& job, u32 share) const {
    return static_cast<u64>(share) * Feed::steps(conv, job) / SPLIT_K;
  }
  __device__ __forceinline__ u32 steps_of(const Job& job) const {
    return first_step_of(job, part + 1) - first_step_of(job, part);
  }

  __device__ __forceinline__ void run() {
    // Through a shuffle, so that the compiler knows that it is the same in the whole warp.
    const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
    const bool is_producer = warp == 4 * WARPGROUPS;
    if (is_producer && elect_one()) set_up();
    Feed::set_up(shared);
    __syncthreads();
    if constexpr (SPLIT_K > 1 && !PARTS_REUSE_STAGES) cluster_arrive();
    wait_for_prior_kernel();
    // Not sooner: kernels would queue up several deep, and their blocks would spread unevenly over the SMs.
    release_next_kernel();

    if (is_producer) {
      if (elect_one()) produce();
      if constexpr (SPLIT_K > 1) {
        __syncwarp();
        if constexpr (PARTS_REUSE_STAGES) cluster_arrive();
        cluster_wait();
        cluster_arrive();
        cluster_wait();
      }
    } else {
      consume(warp);
    }
  }

  __device__ __forceinline__ void set_up() {
    tma_prefetch_map(maps.input);
    tma_prefetch_map(maps.weight);
    if constexpr (STAGED_OUTPUT) tma_prefetch_map(maps.output);
    if constexpr (STAGED_OUTPUT && HAS_RESIDUAL) tma_prefetch_map(maps.residual);
    for (int stage = 0; stage < STAGES; ++stage) {
      mbarrier_init(&control.filled[stage], 1);
      mbarrier_init(&control.emptied[stage], 4 * CONSUMERS);
    }
    for (auto& output : control.output) output.set_up();
    fence_async_shared();
  }

  __device__ __forceinline__ void produce() {
    Ring<STAGES> ring;
    for (u32 number = 0; tile_of(number) < tiles; ++number) {
      const Job job = job_of(number);
      typename Feed::Loader loader(conv, maps, job, first_step_of(job, part));
#pragma unroll 1
      for (u32 left = steps_of(job); left > 0; --left, ring.advance()) {
        mbarrier_wait(&control.emptied[ring.stage], ring.lap ^ 1);
        loader.issue_next(shared + ring.stage * Feed::STAGE_BYTES, &control.filled[ring.stage]);
      }
    }
  }

  __device__ __forceinline__ void consume(int warp) {
    const int warpgroup = warp / 4;
    const int team = warpgroup / CONSUMERS;
    const int first_row = warpgroup % CONSUMERS * 64 * SLABS;
    u8* buffer = shared + BUFFERS_AT + warpgroup * Output::BUFFER_BYTES;
    Output output{conv, maps, buffer, control.output[warpgroup], 1 + warpgroup, warp % 4 == 0};
    const typename Feed::Multiplier multiplier(shared, first_row);
    const bool is_owner = part == warpgroup % SPLIT_K;
    Ring<STAGES> ring;
    Sums sums;
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) wgmma_define(sums[slab]);

    for (u32 number = team; tile_of(number) < tiles; number += TEAMS) {
      const Job job = job_of(number);
      const typename Feed::Rows rows(conv, job, first_row);
      if (is_owner) output.prepare(rows, job.column);

      // Teams take turns at the ring: one that ran ahead would mistake an earlier lap for its own.
      if (TEAMS > 1 && number > 0) {
        ring.skip(steps_of(job_of(number - 1)));
        named_barrier_wait(FIRST_TURN_BARRIER + team, 2 * TEAM_THREADS);
      }
      multiply(multiplier, sums, ring, job, [&] {
        if (TEAMS > 1 && tile_of(number + 1) < tiles)
          named_barrier_arrive(FIRST_TURN_BARRIER + (team ^ 1), 2 * TEAM_THREADS);
      });

      if constexpr (SPLIT_K > 1) gather_parts(sums, warpgroup);
      if (is_owner) output.store(sums, rows, job.column);
      if constexpr (SPLIT_K > 1) break;
    }
    output.drain();
  }

  // One tile's products. A stage is given back once its products have ended, which with one group pending is
  // a step later. `on_last_issued` is called once no more stages will be waited for.
  template <class Callback>
  __device__ __forceinline__ void multiply(const typename Feed::Multiplier& multiplier, Sums& sums,
                                           Ring<STAGES>& ring, const Job& job,
                                           const Callback& on_last_issued) {
    constexpr bool LAGS = Feed::Multiplier::PENDING == 1;
    const auto give_back = [&](u32 stage) {
      if (threadIdx.x % 32 == 0) mbarrier_arrive(&control.emptied[stage]);
    };
    const u32 first_step = first_step_of(job, part);
    const u32 steps = steps_of(job);
    const bool is_empty = Feed::MAY_HAVE_NO_STEPS && steps == 0;
    u32 previous = 0;
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step, ring.advance()) {
      mbarrier_wait(&control.filled[ring.stage], ring.lap);
      multiplier.issue(sums, {job, first_step + step, ring.stage * Feed::STAGE_BYTES, step > 0});
      if (!LAGS || step > 0) give_back(LAGS ? previous : ring.stage);
      previous = ring.stage;
    }
    on_last_issued();
    if constexpr (LAGS) {
      wgmma_wait<0>();
      if (!is_empty) give_back(previous);
    }
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) wgmma_pin(sums[slab]);
    if (is_empty) {
#pragma unroll
      for (int i = 0; i < SLABS * BLOCK_N / 2; ++i) sums[i / (BLOCK_N / 2)][i % (BLOCK_N / 2)] = 0;
    }
  }

  // Leaves the whole cluster's sums of a consumer with the block that owns it.
  __device__ __forceinline__ void gather_parts(Sums& sums, u32 consumer) {
    using Four = Vector<f32, 4>;
    constexpr int FOURS = SLABS * BLOCK_N / 8;
    const auto sums_at = [&](int i) { return &sums[i / (BLOCK_N / 8)][i % (BLOCK_N / 8) * 4]; };
    const u32 owner = consumer % SPLIT_K;
    Four* parts = reinterpret_cast<Four*>(shared + PARTS_AT) +
                  consumer / SPLIT_K * (SPLIT_K - 1) * FOURS * 128 + threadIdx.x % 128;
    if constexpr (PARTS_REUSE_STAGES) cluster_arrive();
    cluster_wait();  // The owner has started, and has room.
    if (part != owner) {
      Four* mine = in_block(parts, owner) + (part - (part > owner)) * FOURS * 128;
#pragma unroll
      for (int i = 0; i < FOURS; ++i)
        mine[i * 128] = {{sums_at(i)[0], sums_at(i)[1], sums_at(i)[2], sums_at(i)[3]}};
    }
    cluster_arrive();
    cluster_wait();
    if (part != owner) return;
#pragma unroll 1
    for (int other = 1; other < SPLIT_K; ++other, parts += FOURS * 128) {
#pragma unroll
      for (int i = 0; i < FOURS; ++i) {
        const Four theirs = parts[i * 128];
#pragma unroll
        for (int j = 0; j < 4; ++j) sums_at(i)[j] += theirs.at[j];
      }
    }
  }
};
