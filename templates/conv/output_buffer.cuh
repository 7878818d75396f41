// A warpgroup's results on their way out by TMA: PANELS swizzled panels of PANEL channels, a pixel to a row.
// The epilogue's one element operand, if it has one, arrives in the same buffer while the mainloop runs.
// Without STAGED_OUTPUT it does nothing.
//
// `Pixels` moves one panel: `load(to, map, barrier, channel)` and `store(map, from, channel)`.
#pragma once

#include "conv/epilogue.cuh"
#include "ptx/tma.cuh"

constexpr bool HAS_IMAGE_OPERAND = PixelOperands::IMAGE_COUNT > 0;
constexpr bool HAS_STAGED_OPERAND = STAGED_OUTPUT && PixelOperands::COUNT > PixelOperands::IMAGE_COUNT;

// Under STAGED_OUTPUT, the epilogue's one operand of an image and channel, where `offsets` is that of channel
// 0. Channels past the last read the last.
__device__ __forceinline__ f32 load_image_value(const Conv& conv, ResultOffsets offsets, int channel) {
  return PixelOperands::load_of_image(
      conv.params.operands, channels_on(conv, offsets, smaller(channel, OUT_CHANNELS - 1)).operands);
}

// A kernel's tensor maps. `operand` and `output` are read only with STAGED_OUTPUT.
struct Maps {
  const TensorMap& input;
  const TensorMap& weight;
  const TensorMap& operand;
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
  __device__ ResultOffsets offsets(int index) const {
    return conv.offsets_at(holds(index) ? first_pixel + index : 0);
  }
};

// TMA moves the first MOVED channels of a panel.
template <int PANELS, int PANEL, int PIXELS, int PANEL_BYTES = PIXELS* PANEL * 2, int MOVED = PANEL>
struct OutputBuffer {
  static constexpr int BYTES = STAGED_OUTPUT ? PANELS * PANEL_BYTES : 0;
  static_assert(!STAGED_OUTPUT || (sizeof(OUTPUT_T) == 2 && PixelOperands::IMAGE_COUNT <= 1 &&
                                   PixelOperands::COUNT - PixelOperands::IMAGE_COUNT <= 1));

  const Maps& maps;
  u8* start;
  Mbarrier& operand_arrived;
  bool is_first;  // Whether this is the warpgroup's first warp.
  u32 operand_phase = 0;

  template <class Pixels>
  __device__ __forceinline__ void fetch_operand([[maybe_unused]] const Pixels& pixels,
                                                [[maybe_unused]] int channel) const {
    if constexpr (HAS_STAGED_OPERAND) {
      if (is_first && elect_one()) {
        tma_store_wait_read<0>();
        mbarrier_expect(&operand_arrived, PANELS * PIXELS * MOVED * 2);
#pragma unroll
        for (int panel = 0; panel < PANELS; ++panel)
          pixels.load(start + panel * PANEL_BYTES, maps.operand, &operand_arrived, channel + panel * PANEL);
      }
    }
  }

  // The whole warpgroup calls this. `fill` writes the results, between two waits at the warpgroup's named
  // `barrier`.
  template <class Pixels, class Fill>
  __device__ __forceinline__ void send([[maybe_unused]] const Pixels& pixels, [[maybe_unused]] int channel,
                                       int barrier, const Fill& fill) {
    if constexpr (!HAS_STAGED_OPERAND) drain();
    named_barrier_wait(barrier, 128);
    if constexpr (HAS_STAGED_OPERAND) {
      mbarrier_wait(&operand_arrived, operand_phase);
      operand_phase ^= 1;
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
