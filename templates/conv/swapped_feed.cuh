// A feed of conv/wgmma_pipeline.cuh with the operands swapped: a tile's BLOCK_M rows are output channels, and
// its BLOCK_N columns pixels. So a tile has any multiple of 8 pixels, and few channels still make wide
// products.
//
// The input comes in slices of BLOCK_K channels, each of which serves `Source::TAPS` taps. With KEEPS_FILTER
// a block keeps to one tile of channels, loads its filter once, and a step is a slice. Otherwise a step is
// STEP_TAPS taps' weights, and the slices take turns in slots of their own. A slot needs no barrier: it comes
// with its first step, and there are so many that this step's stage is free only once the slot is.
//
// TMA is slow to fill in rows that a tensor lacks, so only WEIGHT_ROWS of a tap are loaded. The tile's other
// rows read what follows them, and are thrown away.
//
// With FLIPPED_FILTER this is a data gradient: the taps go backwards, and wgmma transposes the weights.
//
// A `Source` has:
//   TAPS, SLICES for each BLOCK_K channels, and the LOADED_BYTES, BYTES and `Layout` of a slice
//   tiles(conv), tap_rows(tap), and Source{conv, tile}.load(to, map, barrier, slice, channel)
//   Columns{conv, tile}, as `SwappedOutput` takes them with STAGED_OUTPUT, and `RelayedOutput` without
#pragma once

#include "conv/relayed_output.cuh"
#include "conv/swapped_output.cuh"
#include "conv/wgmma_operands.cuh"

template <class Source>
struct SwappedFeed : ConvFeed {
  using Pixels = typename Source::Layout;
  using Output = Choose<STAGED_OUTPUT, SwappedOutput<SLABS, typename Source::Columns, Pixels::TRANSPOSED>,
                        RelayedOutput<SLABS, typename Source::Columns>>;
  using Weights = Choose<FLIPPED_FILTER, LinesInnermost<BLOCK_M, 64>, TermsInnermost<WEIGHT_ROWS>>;
  static constexpr int COLUMN_STEP = BLOCK_M;
  static constexpr int COLUMN_TILES = ceil_div(OUT_CHANNELS, BLOCK_M);

  static constexpr int ROW_BYTES = BLOCK_K * sizeof(T);
  static constexpr int CHANNEL_STEPS = ceil_div(GROUP_IN, BLOCK_K);
  static constexpr int SLICES = Source::SLICES * CHANNEL_STEPS;
  static constexpr int SLICE_STEPS = Source::TAPS / STEP_TAPS;
  static constexpr int SLICE_BYTES = ceil_div(Source::BYTES, 1024) * 1024;
  static constexpr int STEP_BYTES = STEP_TAPS * Weights::BYTES;
  static constexpr int SLOTS = ceil_div(STAGES - 1, SLICE_STEPS) + 1;
  static constexpr int STAGE_BYTES = KEEPS_FILTER ? SLICE_BYTES : ceil_div(STEP_BYTES, 1024) * 1024;
  static constexpr int EXTRA_BYTES = ceil_div((KEEPS_FILTER ? SLICES * STEP_BYTES : SLOTS * SLICE_BYTES) +
                                                  (BLOCK_M - WEIGHT_ROWS) * ROW_BYTES,
                                              1024) *
                                     1024;
  static_assert(GROUPS == 1 || (GROUP_OUT % BLOCK_M == 0 && GROUP_IN % BLOCK_K == 0));
  static_assert(Source::TAPS % STEP_TAPS == 0 && (SLICE_STEPS == 1 || SLICES % SPLIT_K == 0));
  static_assert(!KEEPS_FILTER || SLICE_STEPS == 1);

  static __device__ u32 row_tiles(const Conv& conv) { return Source::tiles(conv); }
  static __device__ u32 steps(const Conv&, const Job&) { return SLICES * SLICE_STEPS; }

  // Where a step's operands lie, from the first stage.
  struct Places {
    u32 weights, slice;

    __device__ Places(const Job& job, u32 step, u32 stage_offset) {
      const u32 slot = (job.number * SLICES + step / SLICE_STEPS) % SLOTS;
      const u32 extra = STAGES * STAGE_BYTES + (KEEPS_FILTER ? step * STEP_BYTES : slot * SLICE_BYTES);
      weights = KEEPS_FILTER ? extra : stage_offset;
      slice = KEEPS_FILTER ? stage_offset : extra;
    }
  };

  struct Loader {
    const Maps& maps;
    const Job& job;
    Source source;
    u32 step;

    __device__ Loader(const Conv& conv, const Maps& all_maps, const Job& own_job, u32 first_step)
        : maps(all_maps), job(own_job), source(conv, job.row_tile), step(first_step) {}

    __device__ __forceinline__ void issue_next(u8* stage, Mbarrier* filled) {
      u8* const stages = dynamic_shared();
      const Places places(job, step, stage - stages);
      const u32 slice = step / SLICE_STEPS / CHANNEL_STEPS;
      const int channel = step / SLICE_STEPS % CHANNEL_STEPS * BLOCK_K;
      const bool loads_slice = step % SLICE_STEPS == 0;
      const bool loads_weights = !KEEPS_FILTER || job.number == 0;
      mbarrier_expect(filled, (loads_slice ? Source::LOADED_BYTES : 0) + (loads_weights ? STEP_BYTES : 0));
      if (loads_slice)
        source.load(stages + places.slice, maps.input, filled, slice,
                    (GROUPS == 1 ? 0 : job.column / GROUP_OUT * GROUP_IN) + channel);
      if (loads_weights) {
#pragma unroll
        for (int i = 0; i < STEP_TAPS; ++i) {
          load_weights(stages + places.weights + i * Weights::BYTES, filled,
                       slice * Source::TAPS + step % SLICE_STEPS * STEP_TAPS + i, channel);
        }
      }
      ++step;
    }

    __device__ __forceinline__ void load_weights(u8* to, Mbarrier* filled, int tap, int channel) const {
      if constexpr (FLIPPED_FILTER) {
#pragma unroll
        for (int line = 0; line < BLOCK_M; line += 64)
          tma_load(to + Weights::offset(line, 0), maps.weight, filled, job.column + line, TAPS - 1 - tap,
                   channel);
      } else {
        tma_load(to, maps.weight, filled, channel, tap, job.column);
      }
    }
  };

  struct Multiplier {
    static constexpr int PENDING = 1;
    u64 weights;
    u64 pixels;

    __device__ Multiplier(const u8* stages, int first_row)
        : weights(Weights::descriptor(stages + Weights::offset(first_row, 0))),
          pixels(Pixels::descriptor(stages)) {}

    __device__ __forceinline__ void issue(Sums& sums, const Step& step) const {
      const Places places(step.job, step.index, step.stage_offset);
      const u32 left = places.weights / 16;
      // A step is a whole number of the filter's rows, or a part of one, so its taps' distances are
      // constants.
      const u32 right =
          (places.slice + Source::tap_rows(step.index % SLICE_STEPS * STEP_TAPS) * ROW_BYTES) / 16;
      wgmma_fence();
#pragma unroll
      for (int tap = 0; tap < STEP_TAPS; ++tap) {
#pragma unroll
        for (int product = 0; product < ROW_BYTES / 32; ++product) {
#pragma unroll
          for (int slab = 0; slab < SLABS; ++slab) {
            wgmma<T, BLOCK_N, FLIPPED_FILTER, Pixels::TRANSPOSED>(
                sums[slab],
                weights + (left + (tap * Weights::BYTES + Weights::offset(64 * slab, product)) / 16),
                pixels + (right + (Source::tap_rows(tap) * ROW_BYTES + Pixels::offset(0, product)) / 16),
                step.adds || tap > 0 || product > 0);
          }
        }
      }
      wgmma_commit();
      wgmma_wait<PENDING>();
    }
  };

  struct Rows : Output::Rows {
    __device__ Rows(const Conv& conv, const Job& job, int first_row)
        : Output::Rows{{conv, job.row_tile}, first_row} {}
  };
};
