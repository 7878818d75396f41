// The data gradient of a 16-bit channels-last convolution on Hopper, with the weights read where they lie.
//
// The constants of conv/geometry.cuh are those of the transposed convolution: its input is the output's
// gradient, and its output the input's. The filter's steps and padding are the forward problem's.
//
// Output pixels that agree modulo the stride are a phase, and each phase is a convolution of stride 1 with
// some of the taps, or with none. A tile's rows are BLOCK_M neighbouring cells of one pixel of each phase,
// and it makes one pass for each phase. A step is BLOCK_K channels of one tap.
//
// Constants beside those: POINTWISE, as in conv/tma_loads.cuh; those of conv/wgmma_pipeline.cuh.
#include <conv/vocabulary.cuh>

#include "conv/wgmma_operands.cuh"

template <int KERNEL, int STRIDE, int PAD, int DILATION>
struct Axis {
  static __device__ constexpr int period() {
    int taps = 1;
    while (taps < KERNEL && i64{taps} * DILATION % STRIDE != 0) ++taps;
    return taps;
  }
  // From one tap of a phase to the next.
  static constexpr int PERIOD = period();

  // How far past a cell the input lies that a tap reads, rounded up.
  static __device__ constexpr int shift(int tap) {
    const int distance = PAD - tap * DILATION;
    return distance > 0 ? (distance + STRIDE - 1) / STRIDE : distance / STRIDE;
  }
  static constexpr int LOWEST = shift(KERNEL - 1);

  // KERNEL if the phase has none.
  static __device__ int first_tap(int phase) {
    int first = KERNEL;
    for (int tap = 0; tap < PERIOD; ++tap) {
      if ((phase + PAD - tap * DILATION) % STRIDE == 0) first = tap;
    }
    return first;
  }
  static __device__ int taps_from(int first) { return ceil_div(KERNEL - first, PERIOD); }
};

using Depth = Axis<KD, STRIDE_D, PAD_D, DILATION_D>;
using Height = Axis<KH, STRIDE_H, PAD_H, DILATION_H>;
using Width = Axis<KW, STRIDE_W, PAD_W, DILATION_W>;

struct Phase {
  Pixel at;
  Tap first, taps;

  __device__ Phase(u32 pass)
      : at(pixel_in<u32>(pass, STRIDE_D, STRIDE_H, STRIDE_W)),
        first{Depth::first_tap(at.d), Height::first_tap(at.h), Width::first_tap(at.w)},
        taps{Depth::taps_from(first.d), Height::taps_from(first.h), Width::taps_from(first.w)} {}
};

struct PhaseFeed : ConvFeed {
  static constexpr int PASSES = STRIDE_D * STRIDE_H * STRIDE_W;
  static constexpr bool MAY_HAVE_NO_STEPS = PASSES > 1;
  static constexpr int CHANNEL_STEPS = ceil_div(IN_CHANNELS, BLOCK_K);
  static constexpr int PANEL = Output::PANEL;
  using Inputs = TermsInnermost<BLOCK_M>;
  using Weights = LinesInnermost<BLOCK_N, PANEL>;
  using Multiplier = SharedMultiplier<Inputs, Weights>;
  static constexpr int STAGE_BYTES = ceil_div(Multiplier::LOADED_BYTES, 1024) * 1024;
  static_assert(!STAGED_OUTPUT || PASSES == 1);

  static __device__ Tap cell_extents(const Conv& conv) {
    return {ceil_div(conv.out_d(), STRIDE_D), ceil_div(conv.out_h(), STRIDE_H),
            ceil_div(conv.out_w(), STRIDE_W)};
  }
  static __device__ u32 cells(const Conv& conv) {
    const Tap extents = cell_extents(conv);
    return conv.params.batch * extents.d * extents.h * extents.w;
  }
  static __device__ Pixel cell_at(const Conv& conv, u32 index) {
    const Tap extents = cell_extents(conv);
    return pixel_in<u32>(index, extents.d, extents.h, extents.w);
  }

  static __device__ u32 row_tiles(const Conv& conv) { return ceil_div(cells(conv), BLOCK_M); }
  static __device__ u32 steps(const Conv&, const Job& job) {
    const Tap taps = Phase(job.pass).taps;
    return taps.d * taps.h * taps.w * CHANNEL_STEPS;
  }

  struct Loader {
    const Maps& maps;
    Phase phase;
    int first_cell;
    int column;
    Pixel cell;
    int channel;
    Tap tap;

    __device__ Loader(const Conv& conv, const Maps& all_maps, const Job& job, u32 first_step)
        : maps(all_maps),
          phase(job.pass),
          first_cell(job.row_tile * BLOCK_M),
          column(job.column),
          cell(cell_at(conv, first_cell)),
          channel(first_step % CHANNEL_STEPS * BLOCK_K),
          tap(PASSES == 1 ? tap_at(first_step / CHANNEL_STEPS) : phase.first) {}

    __device__ __forceinline__ void issue_next(u8* stage, Mbarrier* filled) {
      mbarrier_expect(filled, Multiplier::LOADED_BYTES);
      if constexpr (POINTWISE) {
        tma_load(stage, maps.input, filled, channel, first_cell);
      } else {
        tma_load_im2col<RANK>(stage, maps.input, filled, channel, cell.n,
                              {cell.d + Depth::LOWEST, cell.h + Height::LOWEST, cell.w + Width::LOWEST},
                              {Depth::shift(tap.d) - Depth::LOWEST, Height::shift(tap.h) - Height::LOWEST,
                               Width::shift(tap.w) - Width::LOWEST});
      }
#pragma unroll
      for (int panel = 0; panel < Weights::PANELS; ++panel) {
        tma_load(stage + Inputs::BYTES + panel * Weights::PANEL_BYTES, maps.weight, filled,
                 column + panel * PANEL, (tap.d * KH + tap.h) * KW + tap.w, channel);
      }
      if ((channel += BLOCK_K) < IN_CHANNELS) return;
      channel = 0;
      if ((tap.w += Width::PERIOD) < KW) return;
      tap.w = phase.first.w;
      if ((tap.h += Height::PERIOD) < KH || KD == 1) return;
      tap.h = phase.first.h;
      tap.d += Depth::PERIOD;
    }
  };

  struct Rows {
    const Conv& conv;
    u32 first_pixel;  // The first cell, which with one phase is a pixel.
    Pixel phase;

    __device__ Rows(const Conv& problem, const Job& job, int first_row)
        : conv(problem), first_pixel(job.row_tile * BLOCK_M + first_row), phase(Phase(job.pass).at) {}

    __device__ Pixel pixel(int row) const {
      const Pixel cell = cell_at(conv, first_pixel + row);
      return {cell.n, cell.d * STRIDE_D + phase.d, cell.h * STRIDE_H + phase.h, cell.w * STRIDE_W + phase.w};
    }
    __device__ bool holds(int row) const {
      const Pixel at = pixel(row);
      return at.n < conv.params.batch && at.d < conv.out_d() && at.h < conv.out_h() && at.w < conv.out_w();
    }
    // No residual is read, so a row that is not held needs no safe site.
    __device__ Site site(int row) const { return conv.site(pixel(row)); }
  };
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_backward_data_wgmma(const __grid_constant__ TensorMap input_map,
                             const __grid_constant__ TensorMap weight_map,
                             const __grid_constant__ TensorMap output_map,
                             const __grid_constant__ ConvParams params) {
  WgmmaPipeline<PhaseFeed>{{params}, {input_map, weight_map, output_map, output_map}}.run();
}
