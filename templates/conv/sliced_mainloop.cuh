// The loads of a mainloop of gemm/wgmma_pipeline.cuh whose tile has CHANNELS output channels.
//
// The input comes in slices of BLOCK_K channels, each of which serves `Source::TAPS` taps. With KEEPS_FILTER
// a block keeps to one tile of channels, loads its filter once, and a step is a slice. Otherwise a step is
// STEP_TAPS taps' weights, and the slices take turns in slots of their own. A slot needs no barrier: it comes
// with its first step, and there are so many that this step's stage is free only once the slot is.
//
// TMA is slow to fill in rows that a tensor lacks, so only WEIGHT_ROWS of a tap are loaded. The tile's other
// channels read what follows them, and are thrown away.
//
// With FLIPPED_FILTER this is a data gradient: the taps go backwards, and the weights lie transposed.
//
// Constants: those above but CHANNELS, and those of conv/wgmma_mainloop.cuh.
//
// A `Source` has:
//   a `Cluster`, whose rows are tiles of pixels
//   TAPS, SLICES for each BLOCK_K channels, and the LOADED_BYTES and BYTES of a slice
//   tiles(conv), and Source{conv, tile}.load(to, map, barrier, slice, channel)
#pragma once

#include "conv/channel_rows.cuh"
#include "conv/tile_channels.cuh"
#include "conv/wgmma_mainloop.cuh"

// With BY_COLUMNS a step is a plane of the filter, and its weights lie column after column.
template <class Source, int CHANNELS, bool BY_COLUMNS = false>
struct SlicedMainloop : ConvMainloop {
  static constexpr int FLIPPED_PANEL = smaller<int>(CHANNELS & -CHANNELS, 128 / sizeof(T));
  static constexpr int LOADED_PANELS = ceil_div(smaller(CHANNELS, OUT_CHANNELS), FLIPPED_PANEL);
  using Panels = MnMajor<CHANNELS, FLIPPED_PANEL>;
  using Weights = Choose<FLIPPED_FILTER, Panels, KMajor<WEIGHT_ROWS>>;
  static constexpr int COLUMN_STEP = PARTIAL_TILES ? WEIGHT_ROWS : CHANNELS;
  static constexpr int COLUMN_TILES = ceil_div(OUT_CHANNELS, COLUMN_STEP);

  using Cluster = typename Source::Cluster;

  static constexpr int CHANNEL_STEPS = ceil_div(GROUP_IN, BLOCK_K);
  static constexpr int SLICES = Source::SLICES * CHANNEL_STEPS;
  static constexpr int SLICE_STEPS = Source::TAPS / STEP_TAPS;
  static constexpr int SLICE_BYTES = ceil_div(Source::BYTES, 1024) * 1024;
  static constexpr int STEP_BYTES = STEP_TAPS * Weights::BYTES;
  static constexpr int LOADED_STEP_BYTES =
      STEP_TAPS *
      (FLIPPED_FILTER ? LOADED_PANELS * Panels::loaded_bytes(OUT_CHANNELS) : WEIGHT_ROWS * LOADED_ROW_BYTES);
  static constexpr int SLOTS = ceil_div(STAGES - 1, SLICE_STEPS) + 1;
  static constexpr int STAGE_BYTES = KEEPS_FILTER ? SLICE_BYTES : ceil_div(STEP_BYTES, 1024) * 1024;
  static constexpr int EXTRA_BYTES = ceil_div((KEEPS_FILTER ? SLICES * STEP_BYTES : SLOTS * SLICE_BYTES) +
                                                  (CHANNELS - WEIGHT_ROWS) * ROW_BYTES,
                                              1024) *
                                     1024;
  // No product may reach the next group's inputs, where even a weight of zero would let a NaN in.
  static_assert(GROUPS == 1 ||
                (GROUP_OUT % COLUMN_STEP == 0 && (GROUP_IN <= BLOCK_K || GROUP_IN * sizeof(T) % 32 == 0)));
  static_assert(Source::TAPS % STEP_TAPS == 0 && (SLICE_STEPS == 1 || SLICES % SPLIT_K == 0));
  static_assert(!KEEPS_FILTER || SLICE_STEPS == 1);

  // A product takes 32 bytes of channels. The last slice of a tap may need fewer than the others.
  static constexpr int LAST_PRODUCTS = ceil_div(((GROUP_IN - 1) % BLOCK_K + 1) * sizeof(T), 32);
  static __device__ bool has_all_products(u32 step) {
    return step / SLICE_STEPS % CHANNEL_STEPS != CHANNEL_STEPS - 1;
  }

  static __device__ void set_up(u8* stages) { pad_rows<STAGES * STAGE_BYTES + EXTRA_BYTES, THREADS>(stages); }
  static __device__ u32 row_tiles(const Conv& conv) { return Source::tiles(conv); }
  static __device__ u32 steps(const Conv&, const WorkTile&) { return SLICES * SLICE_STEPS; }

  // Where a step's operands lie, from the first stage.
  struct Places {
    u32 weights, slice;

    __device__ Places(const WorkTile& work, u32 step, u32 stage_offset) {
      const u32 slot = (work.number * SLICES + step / SLICE_STEPS) % SLOTS;
      const u32 extra = STAGES * STAGE_BYTES + (KEEPS_FILTER ? step * STEP_BYTES : slot * SLICE_BYTES);
      weights = KEEPS_FILTER ? extra : stage_offset;
      slice = KEEPS_FILTER ? stage_offset : extra;
    }
  };

  struct Loader {
    const Maps& maps;
    const WorkTile& work;
    Source source;
    u32 step;

    __device__ Loader(const Conv& conv, const Maps& all_maps, const WorkTile& own_work, u32 first_step)
        : maps(all_maps), work(own_work), source(conv, work.row_tile), step(first_step) {}

    __device__ __forceinline__ void issue_next(u8* stage, Mbarrier* full) {
      u8* const stages = dynamic_shared();
      const Places places(work, step, stage - stages);
      const u32 slice = step / SLICE_STEPS / CHANNEL_STEPS;
      const int channel = step / SLICE_STEPS % CHANNEL_STEPS * BLOCK_K;
      const bool loads_slice = step % SLICE_STEPS == 0;
      const bool loads_weights = !KEEPS_FILTER || work.number == 0;
      mbarrier_expect(full,
                      (loads_slice ? Source::LOADED_BYTES : 0) + (loads_weights ? LOADED_STEP_BYTES : 0));
      if (loads_slice)
        source.load(stages + places.slice, maps.input, full, slice,
                    (GROUPS == 1 ? 0 : work.column / GROUP_OUT * GROUP_IN) + channel);
      if (loads_weights) {
#pragma unroll 9
        for (int i = 0; i < STEP_TAPS; ++i) {
          const int place = BY_COLUMNS ? i % KW * KH + i / KW : i;
          load_weights(stages + places.weights + place * Weights::BYTES, full,
                       slice * Source::TAPS + step % SLICE_STEPS * STEP_TAPS + i, channel);
        }
      }
      ++step;
    }

    __device__ __forceinline__ void load_weights(u8* to, Mbarrier* full, int tap, int channel) const {
      if constexpr (FLIPPED_FILTER) {
#pragma unroll
        for (int line = 0; line < LOADED_PANELS * FLIPPED_PANEL; line += FLIPPED_PANEL)
          Cluster::load_for_column(step + line / FLIPPED_PANEL, to + Weights::offset(line, 0), maps.weight,
                                   full, work.column + line, TAPS - 1 - tap, channel);
      } else {
        Cluster::load_for_column(step, to, maps.weight, full, channel, tap, work.column);
      }
    }
  };
};
