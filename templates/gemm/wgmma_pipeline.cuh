// A persistent, warp-specialised GEMM for Hopper. A `Mainloop` says what its operands are and where its
// results go; conv/wgmma_mainloop.cuh is the base of the convolutions'.
//
// A tile is BLOCK_M rows by BLOCK_N columns, and blocks take tiles in turn until none is left. One producer
// warp keeps a ring of STAGES filled by TMA, each with one step of the reduction. CONSUMERS warpgroups share
// a tile's rows and multiply with wgmma. Two TEAMS of consumers play ping-pong: each takes every other tile,
// so that one's epilogue runs beside the other's mainloop. With SPLIT_K, a cluster of that many blocks shares
// one tile's steps, and adds the partial sums in a fixed order. Otherwise a cluster may take neighbouring
// tiles in step, so that an operand which they have in common is loaded once: see gemm/multicast.cuh.
//
// Constants: those above, SHARED_BYTES, and PARTS_REUSE_STAGES, which puts the partial sums of SPLIT_K in the
// spent stages.
//
// A `Mainloop` has the members of `MainloopDefaults`, and:
//   Problem, Maps                  the kernel's arguments, with `params.backwards`, and its tensor maps
//   STAGE_BYTES, COLUMN_TILES, row_tiles(problem), steps(problem, work), prefetch(maps)
//   Loader{problem, maps, work, first step}
//     issue_next(stage, barrier)   starts the loads of the next step, which complete on the barrier
//   Mma{stages, first row}
//     issue(accumulators, step)    commits the step's wgmma, and leaves at most PENDING groups running
//   Rows{problem, work, first row} a warpgroup's rows of the tile, as `Output` takes them
//   Output{problem, maps, buffer, shared, named barrier, whether this is the warpgroup's first warp}
//     BUFFER_BYTES, Shared         a warpgroup's shared memory; one thread calls `Shared::set_up()`
//     prepare(rows, column)        is called before a tile's mainloop
//     store(accumulators, rows, column)
//     drain()                      is called before the warpgroup exits
#pragma once

#include "common/direction.cuh"
#include "common/ring.cuh"
#include "gemm/accumulators.cuh"
#include "gemm/multicast.cuh"
#include "ptx/block.cuh"
#include "ptx/cluster.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

constexpr int WARPGROUPS = CONSUMERS * TEAMS;
constexpr int TEAM_THREADS = 128 * CONSUMERS;
constexpr int THREADS = 128 * WARPGROUPS + 32;

static_assert(BLOCK_M % (64 * CONSUMERS) == 0 && BLOCK_N % 8 == 0);
static_assert(STAGES >= 2 && TEAMS <= 2 && (SPLIT_K == 1 || TEAMS == 1));

// One pass over one tile.
struct WorkTile {
  u32 row_tile;
  int column;
  u32 pass;
  u32 number;  // Counts this block's work tiles.
};

// One step of the reduction, and the stage that holds it.
struct Step {
  const WorkTile& work;
  u32 index;  // Counts the work tile's steps.
  u32 stage_offset;
  bool adds;  // False where the step overwrites the accumulators.
};

struct MainloopDefaults {
  static constexpr int COLUMN_STEP = BLOCK_N;  // From one tile's `WorkTile::column` to the next one's.
  static constexpr int PASSES = 1;             // Over each tile.
  static constexpr int EXTRA_BYTES = 0;        // Shared memory of the mainloop's own, after the stages.
  static constexpr bool MAY_HAVE_NO_STEPS = false;
  using Cluster = TileCluster<1, 1>;

  // Every thread calls this before the first load.
  static __device__ void set_up(u8* /*stages*/) {}
};

template <class Mainloop>
struct WgmmaPipeline {
  using Output = typename Mainloop::Output;
  using Cluster = typename Mainloop::Cluster;
  static constexpr int FIRST_TURN_BARRIER = 1 + WARPGROUPS;

  // Shared memory, in this order: the mainloop's, the other blocks' partial sums, the output buffers, then
  // `Control`.
  struct Control {
    typename Output::Shared output[WARPGROUPS];
    Mbarrier full[STAGES];
    Mbarrier empty[STAGES];
  };
  static constexpr int PARTS_BYTES =
      ceil_div(CONSUMERS, SPLIT_K) * (SPLIT_K - 1) * 128 * sizeof(Accumulators);
  static constexpr int MAINLOOP_BYTES = STAGES * Mainloop::STAGE_BYTES + Mainloop::EXTRA_BYTES;
  static constexpr int PARTS_AT = PARTS_REUSE_STAGES ? 0 : MAINLOOP_BYTES;
  static constexpr int BUFFERS_AT = larger(MAINLOOP_BYTES, PARTS_AT + PARTS_BYTES);
  static constexpr int CONTROL_AT = BUFFERS_AT + WARPGROUPS * Output::BUFFER_BYTES;
  static_assert(CONTROL_AT + sizeof(Control) <= SHARED_BYTES && Mainloop::STAGE_BYTES % 1024 == 0);
  static_assert(SPLIT_K == 1 || (Mainloop::PASSES == 1 && Cluster::BLOCKS == 1));
  static_assert(Mainloop::COLUMN_TILES % Cluster::COLUMNS == 0);

  const typename Mainloop::Problem& problem;
  const typename Mainloop::Maps& maps;
  u8* shared = dynamic_shared();
  Control& control = *reinterpret_cast<Control*>(shared + CONTROL_AT);

  // This block's share of the work. Neighbouring tiles share their rows, so the left operand comes from
  // memory once.
  u32 tiles = ceil_div(Mainloop::row_tiles(problem), Cluster::ROWS) * Cluster::ROWS * Mainloop::COLUMN_TILES;
  u32 first_tile = blockIdx.x / SPLIT_K;
  u32 tile_stride = gridDim.x / SPLIT_K;
  u32 part = blockIdx.x % SPLIT_K;

  // The tile of this block's work tile of that number, which counts from 0.
  __device__ __forceinline__ u32 tile_of(u32 number) const {
    return first_tile + number / Mainloop::PASSES * tile_stride;
  }
  __device__ __forceinline__ WorkTile work_tile(u32 number) const {
    constexpr u32 ACROSS = Mainloop::COLUMN_TILES / Cluster::COLUMNS;
    const u32 together = tile_of(number) / Cluster::BLOCKS;
    // The rows alone turn round, since a block may keep to one column.
    const u32 row =
        in_direction(problem.params.backwards, tile_of(number), tiles) / (Cluster::BLOCKS * ACROSS);
    return {
        row * Cluster::ROWS + Cluster::row(),
        static_cast<int>((together % ACROSS * Cluster::COLUMNS + Cluster::column()) * Mainloop::COLUMN_STEP),
        number % Mainloop::PASSES, number};
  }
  __device__ __forceinline__ u32 first_step_of(const WorkTile& work, u32 share) const {
    return static_cast<u64>(share) * Mainloop::steps(problem, work) / SPLIT_K;
  }
  __device__ __forceinline__ u32 steps_of(const WorkTile& work) const {
    return first_step_of(work, part + 1) - first_step_of(work, part);
  }

  __device__ __forceinline__ void run() {
    // Through a shuffle, so that the compiler knows that it is the same in the whole warp.
    const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
    const bool is_producer = warp == 4 * WARPGROUPS;
    if (is_producer && elect_one()) set_up();
    Mainloop::set_up(shared);
    __syncthreads();
    if constexpr (SPLIT_K > 1 && !PARTS_REUSE_STAGES) cluster_arrive();
    if constexpr (Cluster::BLOCKS > 1) {
      cluster_arrive();
      cluster_wait();
    }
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
    Mainloop::prefetch(maps);
    for (int stage = 0; stage < STAGES; ++stage) {
      mbarrier_init(&control.full[stage], 1);
      mbarrier_init(&control.empty[stage], 4 * CONSUMERS * Cluster::BLOCKS);
    }
    for (auto& output : control.output) output.set_up();
    fence_async_shared();
  }

  __device__ __forceinline__ void produce() {
    Ring<STAGES> ring;
    for (u32 number = 0; tile_of(number) < tiles; ++number) {
      const WorkTile work = work_tile(number);
      typename Mainloop::Loader loader(problem, maps, work, first_step_of(work, part));
#pragma unroll 1
      for (u32 left = steps_of(work); left > 0; --left, ring.advance()) {
        mbarrier_wait(&control.empty[ring.stage], ring.phase ^ 1);
        loader.issue_next(shared + ring.stage * Mainloop::STAGE_BYTES, &control.full[ring.stage]);
      }
    }
    // The block must last until the others have released its stages.
#pragma unroll 1
    for (int left = Cluster::BLOCKS > 1 ? STAGES : 0; left > 0; --left, ring.advance())
      mbarrier_wait(&control.empty[ring.stage], ring.phase ^ 1);
  }

  __device__ __forceinline__ void consume(int warp) {
    const int warpgroup = warp / 4;
    const int team = warpgroup / CONSUMERS;
    const int first_row = warpgroup % CONSUMERS * 64 * SLABS;
    u8* buffer = shared + BUFFERS_AT + warpgroup * Output::BUFFER_BYTES;
    Output output{problem, maps, buffer, control.output[warpgroup], 1 + warpgroup, warp % 4 == 0};
    const typename Mainloop::Mma mma(shared, first_row);
    const bool is_owner = part == warpgroup % SPLIT_K;
    Ring<STAGES> ring;
    Accumulators acc;
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) wgmma_define(acc[slab]);

    for (u32 number = team; tile_of(number) < tiles; number += TEAMS) {
      const WorkTile work = work_tile(number);
      const typename Mainloop::Rows rows(problem, work, first_row);
      if (is_owner) output.prepare(rows, work.column);

      // Teams take turns at the ring: one that ran ahead would mistake an earlier phase for its own.
      if (TEAMS > 1 && number > 0) {
        ring.skip(steps_of(work_tile(number - 1)));
        named_barrier_wait(FIRST_TURN_BARRIER + team, 2 * TEAM_THREADS);
      }
      multiply(mma, acc, ring, work, [&] {
        if (TEAMS > 1 && tile_of(number + 1) < tiles)
          named_barrier_arrive(FIRST_TURN_BARRIER + (team ^ 1), 2 * TEAM_THREADS);
      });

      if constexpr (SPLIT_K > 1) gather_parts(acc, warpgroup);
      if (is_owner) output.store(acc, rows, work.column);
      if constexpr (SPLIT_K > 1) break;
    }
    output.drain();
  }

  // One tile's mainloop. A stage is released once its wgmma have ended, which with one group pending is
  // a step later. `on_last_issued` is called once no more stages will be waited for.
  template <class Callback>
  __device__ __forceinline__ void multiply(const typename Mainloop::Mma& mma, Accumulators& acc,
                                           Ring<STAGES>& ring, const WorkTile& work,
                                           const Callback& on_last_issued) {
    constexpr bool LAGS = Mainloop::Mma::PENDING == 1;
    const auto release = [&](u32 stage) { Cluster::arrive_in_all(&control.empty[stage]); };
    const u32 first_step = first_step_of(work, part);
    const u32 steps = steps_of(work);
    const bool is_empty = Mainloop::MAY_HAVE_NO_STEPS && steps == 0;
    u32 previous = 0;
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step, ring.advance()) {
      mbarrier_wait(&control.full[ring.stage], ring.phase);
      mma.issue(acc, {work, first_step + step, ring.stage * Mainloop::STAGE_BYTES, step > 0});
      if (!LAGS || step > 0) release(LAGS ? previous : ring.stage);
      previous = ring.stage;
    }
    on_last_issued();
    if constexpr (LAGS) {
      wgmma_wait<0>();
      if (!is_empty) release(previous);
    }
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) wgmma_pin(acc[slab]);
    if (is_empty) {
#pragma unroll
      for (int i = 0; i < SLABS * BLOCK_N / 2; ++i) acc[i / (BLOCK_N / 2)][i % (BLOCK_N / 2)] = 0;
    }
  }

  // Leaves the whole cluster's sum of a consumer's accumulators with the block that owns that consumer.
  __device__ __forceinline__ void gather_parts(Accumulators& acc, u32 consumer) {
    using Four = Vector<f32, 4>;
    constexpr int FOURS = SLABS * BLOCK_N / 8;
    const auto acc_at = [&](int i) { return &acc[i / (BLOCK_N / 8)][i % (BLOCK_N / 8) * 4]; };
    const u32 owner = consumer % SPLIT_K;
    Four* parts = reinterpret_cast<Four*>(shared + PARTS_AT) +
                  consumer / SPLIT_K * (SPLIT_K - 1) * FOURS * 128 + threadIdx.x % 128;
    if constexpr (PARTS_REUSE_STAGES) cluster_arrive();
    cluster_wait();  // The owner has started, and has room.
    if (part != owner) {
      Four* mine = in_block(parts, owner) + (part - (part > owner)) * FOURS * 128;
#pragma unroll
      for (int i = 0; i < FOURS; ++i)
        mine[i * 128] = {{acc_at(i)[0], acc_at(i)[1], acc_at(i)[2], acc_at(i)[3]}};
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
        for (int j = 0; j < 4; ++j) acc_at(i)[j] += theirs.at[j];
      }
    }
  }
};
