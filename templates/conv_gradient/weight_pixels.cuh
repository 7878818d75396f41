// The loads of a channels-last weight gradient: a stage holds the output's gradient and then the input, both
// MN-major.
//
// Constants: POINTWISE, as in conv/tma_loads.cuh; those of conv_gradient/weight_mainloop.cuh.
#pragma once

#include "conv_gradient/weight_mainloop.cuh"

struct PixelSteps {
  static __device__ u32 of(const Conv& conv) { return ceil_div(static_cast<u32>(conv.pixels()), BLOCK_K); }
};

struct PixelMainloop : WeightMainloop<PixelSteps> {
  static constexpr int GRADIENT_PANEL = 128 / sizeof(T);
  using Gradients = MnMajor<BLOCK_M, GRADIENT_PANEL>;
  using Inputs = MnMajor<BLOCK_N, PANEL>;
  static constexpr int LOADED_PANELS = smaller(Gradients::PANELS, ceil_div(OUT_CHANNELS, GRADIENT_PANEL));
  static constexpr int STAGE_BYTES = ceil_div(Gradients::BYTES + Inputs::BYTES, 1024) * 1024;

  static_assert(POINTWISE || CLUSTER_M == 1);

  struct Loader {
    const Conv& conv;
    const Maps& maps;
    int out_channel;
    u32 pixel;
    int panels;  // Panels to load. Nothing is stored of those past the last.
    int channels[Inputs::PANELS];
    Spatial offsets[Inputs::PANELS];

    __device__ Loader(const Conv& problem, const Maps& all_maps, const WorkTile& work, u32 first_step)
        : conv(problem),
          maps(all_maps),
          out_channel(work.row_tile % CHANNEL_TILES * BLOCK_M),
          pixel((first_step_of(conv, work.row_tile / CHANNEL_TILES) + first_step) * BLOCK_K),
          panels(ALL_PANELS % Inputs::PANELS == 0
                     ? Inputs::PANELS
                     : smaller(Inputs::PANELS, ALL_PANELS - work.column / PANEL)) {
#pragma unroll
      for (int panel = 0; panel < Inputs::PANELS; ++panel) {
        const u32 index = work.column / PANEL + panel;
        const Tap tap = tap_at(index / TAP_PANELS);
        channels[panel] = index % TAP_PANELS * PANEL;
        offsets[panel] = {tap.d * DILATION_D, tap.h * DILATION_H, tap.w * DILATION_W};
      }
    }

    __device__ __forceinline__ void issue_next(u8* stage, Mbarrier* full) {
      mbarrier_expect(full, LOADED_PANELS * Gradients::loaded_bytes(OUT_CHANNELS) +
                                panels * Inputs::loaded_bytes(IN_CHANNELS));
#pragma unroll
      for (int panel = 0; panel < LOADED_PANELS; ++panel)
        Cluster::load_for_row(pixel / BLOCK_K + panel, stage + panel * Gradients::PANEL_BYTES, maps.weight,
                              full, out_channel + GRADIENT_PANEL * panel, pixel);
      const Pixel corner = source_of(conv.pixel(pixel));
#pragma unroll
      for (int panel = 0; panel < Inputs::PANELS; ++panel) {
        if (panel >= panels) break;
        u8* to = stage + Gradients::BYTES + panel * Inputs::PANEL_BYTES;
        if constexpr (POINTWISE) {
          Cluster::load_for_column(pixel / BLOCK_K + panel, to, maps.input, full, channels[panel], pixel);
        } else {
          tma_load_im2col<RANK>(to, maps.input, full, channels[panel], corner.n,
                                {corner.d, corner.h, corner.w}, offsets[panel]);
        }
      }
      pixel += BLOCK_K;
    }
  };
};
