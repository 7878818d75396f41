// A warpgroup's results on their way out by TMA: PANELS swizzled panels of PANEL channels, a pixel to a row.
// The residual arrives in the same buffer while the sums are still being made. Without STAGED_OUTPUT it does
// nothing.
//
// `Pixels` moves one panel: `load(to, map, barrier, channel)` and `store(map, from, channel)`.
#pragma once

#include "conv/epilogue.cuh"
#include "ptx/tma.cuh"

// The last two are only read with STAGED_OUTPUT.
struct Maps {
  const TensorMap& input;
  const TensorMap& weight;
  const TensorMap& residual;
  const TensorMap& output;
};

// Neighbouring output pixels, running on over rows and images.
struct PixelRun {
  static constexpr bool ARE_PAIRED = false;
  const Conv& conv;
  u32 first_pixel;

  __device__ void load(void* to, const TensorMap& map, Mbarrier* done, int channel) const {
    tma_load(to, map, done, channel, first_pixel);
  }
  __device__ void store(const TensorMap& map, const void* from, int channel) const {
    tma_store(map, from, channel, first_pixel);
  }
  __device__ bool holds(int index) const { return first_pixel + index < static_cast<u32>(conv.pixels()); }
  __device__ Site site(int index) const { return conv.site_at(holds(index) ? first_pixel + index : 0); }
};

template <int PANELS, int PANEL, int PIXELS, int PANEL_BYTES = PIXELS* PANEL * 2>
struct OutputBuffer {
  static constexpr int BYTES = STAGED_OUTPUT ? PANELS * PANEL_BYTES : 0;
  static_assert(!STAGED_OUTPUT || sizeof(T) == 2);

  const Maps& maps;
  u8* start;
  Mbarrier& residual_arrived;
  bool is_first;  // Whether this is the warpgroup's first warp.
  u32 residual_lap = 0;

  template <class Pixels>
  __device__ __forceinline__ void fetch_residual([[maybe_unused]] const Pixels& pixels,
                                                 [[maybe_unused]] int channel) const {
    if constexpr (STAGED_OUTPUT && HAS_RESIDUAL) {
      if (is_first && elect_one()) {
        tma_store_wait_read<0>();
        mbarrier_expect(&residual_arrived, PANELS * PIXELS * PANEL * 2);
#pragma unroll
        for (int panel = 0; panel < PANELS; ++panel)
          pixels.load(start + panel * PANEL_BYTES, maps.residual, &residual_arrived, channel + panel * PANEL);
      }
    }
  }

  // The whole warpgroup calls this. `fill` writes the results, between two of its named barrier.
  template <class Pixels, class Fill>
  __device__ __forceinline__ void send([[maybe_unused]] const Pixels& pixels, [[maybe_unused]] int channel,
                                       int barrier, const Fill& fill) {
    if constexpr (!HAS_RESIDUAL) drain();
    named_barrier_wait(barrier, 128);
    if constexpr (STAGED_OUTPUT && HAS_RESIDUAL) {
      mbarrier_wait(&residual_arrived, residual_lap);
      residual_lap ^= 1;
    }
    fill();
    STAGED_OUTPUT ? fence_async_shared() : __syncwarp();
    named_barrier_wait(barrier, 128);
    if constexpr (STAGED_OUTPUT) {
      if (is_first && elect_one()) {
#pragma unroll
        for (int panel = 0; panel < PANELS; ++panel)
          pixels.store(maps.output, start + panel * PANEL_BYTES, channel + panel * PANEL);
        tma_store_commit();
      }
    }
  }

  // Waits until the last store has left the buffer. The block must not end before.
  __device__ __forceinline__ void drain() const {
    if constexpr (STAGED_OUTPUT) {
      if (is_first && elect_one()) tma_store_wait_read<0>();
      __syncwarp();
    }
  }
};
