// The loader policies of conv/gemm_mma.cu. Each has:
//   fetch(step, stage, slice)  called before each slice's products; together they start the loads of `step`,
//                              which may lie past the last
//   land(ring)                 finishes this thread's part of the oldest step; a barrier follows
//   drain()                    leaves nothing in flight
//   ROUNDS                     whether f32 operands reach the stage already rounded to TF32
#pragma once

#include "common/ring.cuh"
#include "conv/mma_gather.cuh"
#include "conv/tma_loads.cuh"
#include "ptx/async_copy.cuh"

struct LoaderSetting {
  const Conv& conv;
  const Share& share;
  u8* stages;
  u8* barriers;
};

// What the loaders whose threads work out addresses have in common.
template <class Tile>
struct ThreadLoader {
  using Map = int;  // They take no tensor map.
  static constexpr int STEPS = GATHERED_STEPS;
  static constexpr int BARRIER_BYTES = 0;

  InputRows input;
  WeightRows weight;
  u8* stages;

  __device__ __forceinline__ ThreadLoader(const LoaderSetting& setting, Map, Map)
      : input(setting.conv, setting.share), weight(setting.conv, setting.share), stages(setting.stages) {}

  template <class Rows>
  __device__ __forceinline__ u8* piece_of(const Rows& rows, u32 stage, int pass) const {
    return stages + stage * Tile::STAGE_BYTES + Tile::offset(rows.row, rows.piece) +
           (Rows::FIRST_ROW + pass * PASS_ROWS) * Tile::ROW_PITCH;
  }
};

// Ordinary loads of any width, held in registers for one step.
template <class Tile>
struct SyncLoader : ThreadLoader<Tile> {
  using ThreadLoader<Tile>::ThreadLoader;
  static constexpr bool ROUNDS = true;
  static_assert(STAGES == 2 || ASYNC_LOADS || TMA_LOADS);

  template <class Rows>
  using Held = Bits<Rows::WIDTH>[Rows::PASSES][PIECE_WIDTH / Rows::WIDTH];
  Held<InputRows> held_input{};
  Held<WeightRows> held_weight{};

  __device__ __forceinline__ void fetch(u32 step, u32, int slice) {
    if (slice > 0) return;
    read(this->input, step, held_input);
    read(this->weight, step, held_weight);
  }

  __device__ __forceinline__ void land(Ring<STAGES> ring) const {
    write(this->input, ring.stage, held_input);
    write(this->weight, ring.stage, held_weight);
  }

  __device__ void drain() const {}

 private:
  template <class Rows>
  static __device__ __forceinline__ void read(const Rows& rows, u32 step, Held<Rows>& held) {
    gather(rows, step, [&](int pass, int access, Source from) {
      held[pass][access] = bits_or_zeros<Rows::WIDTH>(from.address, from.valid);
    });
  }

  template <class Rows>
  __device__ __forceinline__ void write(const Rows& rows, u32 stage, const Held<Rows>& held) const {
    constexpr int WORDS = Rows::WIDTH * sizeof(T) / 4;
#pragma unroll
    for (int pass = 0; pass < Rows::PASSES; ++pass) {
      Vector<u32, 4> piece;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (WORDS == 0) {
          piece.at[i] = held[pass][2 * i].at[0] | u32{held[pass][2 * i + 1].at[0]} << 16;
        } else {
          piece.at[i] = held[pass][i / WORDS].at[i % WORDS];
        }
      }
      if constexpr (TF32) round_words(piece.at);
      if (rows.takes_part(pass))
        *reinterpret_cast<Vector<u32, 4>*>(this->piece_of(rows, stage, pass)) = piece;
    }
  }
};

// cp.async of 4 to 16 bytes. Steps past the last copy zeros, so that no branch parts the copies from the
// products that hide them.
template <class Tile>
struct AsyncLoader : ThreadLoader<Tile> {
  using ThreadLoader<Tile>::ThreadLoader;
  static constexpr bool ROUNDS = false;

  __device__ __forceinline__ void fetch(u32 step, u32 stage, int slice) const {
    // With time to spare, the first products after a barrier go ahead of the copies.
    constexpr int INPUT_SLICE = smaller(STAGES > 2 || SLICES > 2 ? 1 : 0, SLICES - 1);
    constexpr int WEIGHT_SLICE = smaller(STAGES > 2 ? 2 : INPUT_SLICE, SLICES - 1);
    // A reduction shorter than the ring has only its own stages.
    const bool has_stage = GATHERED_STEPS >= STAGES || step < GATHERED_STEPS;
    if (slice == INPUT_SLICE && has_stage) copy(this->input, step, stage);
    if (slice == WEIGHT_SLICE && has_stage) copy(this->weight, step, stage);
    if (slice == WEIGHT_SLICE) copy_async_commit();
  }

  __device__ void land(Ring<STAGES>) const { copy_async_wait<STAGES - 2>(); }
  __device__ void drain() const { copy_async_wait<0>(); }

 private:
  template <class Rows>
  __device__ __forceinline__ void copy(const Rows& rows, u32 step, u32 stage) const {
    constexpr int BYTES = Rows::WIDTH * sizeof(T);
    gather(rows, step, [&](int pass, int access, Source from) {
      copy_async<BYTES>(this->piece_of(rows, stage, pass) + access * BYTES, from.address, from.valid);
    });
  }
};

// TMA, issued by one thread between its products.
template <class Tile>
struct TmaLoader {
  using Map = TensorMap;
  static constexpr int STEPS = ::STEPS;
  static constexpr int BARRIER_BYTES = STAGES * sizeof(Mbarrier);
  static constexpr bool ROUNDS = true;
  static_assert(!TMA_LOADS || (GROUPS == 1 && BLOCK_M <= 256 && BLOCK_N <= 256));

  TmaLoads loads;
  u8* stages;
  Mbarrier* full;
  // Through a shuffle, so that the compiler knows that it is the same in the whole warp.
  bool in_first_warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0) == 0;

  __device__ __forceinline__ TmaLoader(const LoaderSetting& setting, const Map& input, const Map& weight)
      : loads(setting.conv, input, weight, setting.share.first_pixel, setting.share.first_in_group),
        stages(setting.stages),
        full(reinterpret_cast<Mbarrier*>(setting.barriers)) {
    if (in_first_warp && elect_one()) {
      tma_prefetch_map(input);
      tma_prefetch_map(weight);
      for (int stage = 0; stage < STAGES; ++stage) mbarrier_init(&full[stage], 1);
      fence_async_shared();
    }
    __syncthreads();
  }

  __device__ __forceinline__ void fetch(u32 step, u32 stage, int slice) const {
    if (slice > 0) return;
    if (in_first_warp && step < STEPS && elect_one()) {
      mbarrier_expect(&full[stage], Tile::STAGE_BYTES);
      ReductionStep at(step);
#pragma unroll
      for (int box = 0; box < Tile::BOXES; ++box, at.channel += BLOCK_K / Tile::BOXES) {
        u8* rows = stages + stage * Tile::STAGE_BYTES + box * (Tile::STAGE_BYTES / Tile::BOXES);
        loads.issue(at, rows, rows + BLOCK_M * Tile::ROW_PITCH, &full[stage]);
      }
    }
    __syncwarp();
  }

  __device__ void land(Ring<STAGES> ring) const { mbarrier_wait(&full[ring.stage], ring.phase); }
  __device__ void drain() const {}
};
