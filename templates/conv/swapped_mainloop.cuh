// A mainloop of gemm/wgmma_pipeline.cuh with the operands swapped: a tile's BLOCK_M rows are output channels,
// and its BLOCK_N columns pixels. So a tile has any multiple of 8 pixels, and few channels still make wide
// products.
//
// Beside what conv/sliced_mainloop.cuh lists, a `Source` has:
//   the `Layout` of a slice, and tap_rows(tap)
//   Columns{conv, tile}, as `SwappedOutput` takes them with STAGED_OUTPUT, and `RelayedOutput` without
#pragma once

#include "conv/relayed_output.cuh"
#include "conv/sliced_mainloop.cuh"
#include "conv/swapped_output.cuh"

template <class Source>
struct SwappedMainloop : SlicedMainloop<Source, BLOCK_M> {
  using Mainloop = SlicedMainloop<Source, BLOCK_M>;
  using Weights = typename Mainloop::Weights;
  using Pixels = typename Source::Layout;
  using Output = Choose<STAGED_OUTPUT, SwappedOutput<typename Source::Columns, Pixels::TRANSPOSED>,
                        RelayedOutput<typename Source::Columns>>;

  struct Mma {
    static constexpr int PENDING = 1;
    // A group's products are unrolled, and each takes milliseconds to compile. So a long step is a loop over
    // the filter's rows, or over its taps.
    static constexpr bool HAS_SHORT_SLICE = Mainloop::LAST_PRODUCTS != ROW_PRODUCTS;
    static constexpr int TAP_PRODUCTS =
        SLABS * (ROW_PRODUCTS + (HAS_SHORT_SLICE ? Mainloop::LAST_PRODUCTS : 0));
    static constexpr int GROUP_TAPS = (TAP_PRODUCTS * STEP_TAPS) <= 18 ? STEP_TAPS
                                      : (TAP_PRODUCTS * KW) <= 28      ? smaller(STEP_TAPS, KW)
                                                                       : 1;
    u64 weights;
    u64 pixels;

    __device__ Mma(const u8* stages, int first_row)
        : weights(Weights::descriptor(stages + Weights::offset(first_row, 0))),
          pixels(Pixels::descriptor(stages)) {}

    __device__ __forceinline__ void issue(Accumulators& acc, const Step& step) const {
      const typename Mainloop::Places places(step.work, step.index, step.stage_offset);
#pragma unroll 1
      for (u32 tap = 0; tap < STEP_TAPS; tap += GROUP_TAPS) {
        const u32 left = (places.weights + tap * Weights::BYTES) / 16;
        // A group is a whole number of the filter's rows, or a part of one, so its taps' distances are
        // constants.
        const u32 first_tap = step.index % Mainloop::SLICE_STEPS * STEP_TAPS + tap;
        const u32 right = (places.slice + Source::tap_rows(first_tap) * ROW_BYTES) / 16;
        if (!HAS_SHORT_SLICE || Mainloop::has_all_products(step.index)) {
          add_products<ROW_PRODUCTS>(acc, left, right, step.adds || tap > 0);
        } else {
          add_products<Mainloop::LAST_PRODUCTS>(acc, left, right, step.adds || tap > 0);
        }
      }
      wgmma_wait<PENDING>();
    }

    // A whole group: ptxas waits for each product of one that has a branch in it.
    template <int COUNT>
    __device__ __forceinline__ void add_products(Accumulators& acc, u32 left, u32 right, bool adds) const {
      wgmma_fence();
#pragma unroll
      for (int tap = 0; tap < GROUP_TAPS; ++tap) {
#pragma unroll
        for (int product = 0; product < COUNT; ++product) {
#pragma unroll
          for (int slab = 0; slab < SLABS; ++slab) {
            wgmma<T, BLOCK_N, FLIPPED_FILTER, Pixels::TRANSPOSED>(
                acc[slab],
                weights + (left + (tap * Weights::BYTES + Weights::offset(64 * slab, product)) / 16),
                pixels + (right + (Source::tap_rows(tap) * ROW_BYTES + Pixels::offset(0, product)) / 16),
                adds || tap > 0 || product > 0);
          }
        }
      }
      wgmma_commit();
    }
  };

  struct Rows : Output::Rows {
    __device__ Rows(const Conv& conv, const WorkTile& work, int first_row)
        : Output::Rows{{conv, work.row_tile}, first_row} {}
  };
};
