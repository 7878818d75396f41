// The data gradient of a channels-last convolution on Hopper. It reads 16-bit weights where they lie, and
// TF32 ones, which wgmma cannot transpose, from a transposed copy. As in conv_gradient/tap_phases.cuh, the
// input here is `grad_output` and the output `grad_input`.
//
// Output pixels that agree modulo the stride are a phase, and each phase is a convolution of stride 1 with
// some of the taps, or with none. A cell has one pixel of each phase. A tile's rows are BLOCK_M neighbouring
// cells, and it makes one pass for each phase. A step is BLOCK_K channels of one tap.
//
// Constants: POINTWISE, as in conv/tma_loads.cuh; those of conv_gradient/tap_phases.cuh and
// conv/wgmma_mainloop.cuh.
#include <conv_gradient/tap_phases.cuh>

#include "conv/channel_rows.cuh"
#include "conv/wgmma_mainloop.cuh"

// How far past a cell the input lies that a tap reads.
__device__ constexpr Spatial shift_of(Tap tap) {
  const auto shift = [](int distance, int stride) {
    return distance > 0 ? (distance - 1) / stride + 1 : distance / stride;
  };
  return {shift(PAD_D - tap.d * DILATION_D, STRIDE_D), shift(PAD_H - tap.h * DILATION_H, STRIDE_H),
          shift(PAD_W - tap.w * DILATION_W, STRIDE_W)};
}

struct Phase {
  Pixel at;
  Readers d, h, w;

  __device__ Phase(u32 pass)
      : at(pixel_in<u32>(pass, STRIDE_D, STRIDE_H, STRIDE_W)),
        d(ALONG_D::readers_of(at.d)),
        h(ALONG_H::readers_of(at.h)),
        w(ALONG_W::readers_of(at.w)) {}
};

struct PhaseMainloop : ConvMainloop {
  static constexpr int PASSES = STRIDE_D * STRIDE_H * STRIDE_W;
  static constexpr bool MAY_HAVE_NO_STEPS = PASSES > 1;
  static constexpr int CHANNEL_STEPS = ceil_div(IN_CHANNELS, BLOCK_K);
  static constexpr int PANEL = Output::PANEL;
  using Inputs = KMajor<BLOCK_M>;
  using Panels = MnMajor<BLOCK_N, PANEL>;
  using Weights = Choose<sizeof(T) == 2, Panels, KMajor<BLOCK_N>>;
  static constexpr int WEIGHT_BYTES =
      sizeof(T) == 2 ? Panels::PANELS * Panels::loaded_bytes(OUT_CHANNELS) : BLOCK_N * LOADED_ROW_BYTES;
  using Mma = SharedMma<Inputs, Weights, ROW_PRODUCTS>;
  static constexpr int STAGE_BYTES = ceil_div(Mma::BYTES, 1024) * 1024;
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

  static __device__ void set_up(u8* stages) { pad_rows<STAGES * STAGE_BYTES, THREADS>(stages); }
  static __device__ u32 row_tiles(const Conv& conv) { return ceil_div(cells(conv), BLOCK_M); }
  static __device__ u32 steps(const Conv&, const WorkTile& work) {
    const Phase phase(work.pass);
    return phase.d.count * phase.h.count * phase.w.count * CHANNEL_STEPS;
  }

  struct Loader {
    const Maps& maps;
    Phase phase;
    int first_cell;
    int column;
    Pixel cell;
    int channel;
    Tap tap;

    __device__ Loader(const Conv& conv, const Maps& all_maps, const WorkTile& work, u32 first_step)
        : maps(all_maps),
          phase(work.pass),
          first_cell(work.row_tile * BLOCK_M),
          column(work.column),
          cell(cell_at(conv, first_cell)),
          channel(first_step % CHANNEL_STEPS * BLOCK_K),
          tap(PASSES == 1 ? tap_at(first_step / CHANNEL_STEPS) : Tap{phase.d.tap, phase.h.tap, phase.w.tap}) {
    }

    __device__ __forceinline__ void issue_next(u8* stage, Mbarrier* full) {
      mbarrier_expect(full, BLOCK_M * LOADED_ROW_BYTES + WEIGHT_BYTES);
      if constexpr (POINTWISE) {
        tma_load(stage, maps.input, full, channel, first_cell);
      } else {
        constexpr Spatial LOWEST = shift_of({KD - 1, KH - 1, KW - 1});
        const Spatial shift = shift_of(tap);
        tma_load_im2col<RANK>(stage, maps.input, full, channel, cell.n,
                              {cell.d + LOWEST.d, cell.h + LOWEST.h, cell.w + LOWEST.w},
                              {shift.d - LOWEST.d, shift.h - LOWEST.h, shift.w - LOWEST.w});
      }
      const int tap_index = (tap.d * KH + tap.h) * KW + tap.w;
      if constexpr (sizeof(T) == 2) {
#pragma unroll
        for (int panel = 0; panel < Panels::PANELS; ++panel) {
          tma_load(stage + Inputs::BYTES + panel * Panels::PANEL_BYTES, maps.weight, full,
                   column + panel * PANEL, tap_index, channel);
        }
      } else {
        tma_load(stage + Inputs::BYTES, maps.weight, full, channel, tap_index, column);
      }
      if ((channel += BLOCK_K) < IN_CHANNELS) return;
      channel = 0;
      if ((tap.w += ALONG_W::TAP_STEP) < KW) return;
      tap.w = phase.w.tap;
      if ((tap.h += ALONG_H::TAP_STEP) < KH || KD == 1) return;
      tap.h = phase.h.tap;
      tap.d += ALONG_D::TAP_STEP;
    }
  };

  // A run of cells, which with one phase are pixels.
  struct Rows : PixelRun {
    Pixel phase;

    __device__ Rows(const Conv& problem, const WorkTile& work, int first_row)
        : PixelRun{problem, work.row_tile * BLOCK_M + first_row}, phase(Phase(work.pass).at) {}

    __device__ Pixel pixel(int row) const {
      const Pixel cell = cell_at(conv, first_pixel + row);
      return {cell.n, cell.d * STRIDE_D + phase.d, cell.h * STRIDE_H + phase.h, cell.w * STRIDE_W + phase.w};
    }
    __device__ bool holds(int row) const {
      const Pixel at = pixel(row);
      return at.n < conv.params.batch && at.d < conv.out_d() && at.h < conv.out_h() && at.w < conv.out_w();
    }
    __device__ ResultOffsets offsets(int row) const {
      return conv.offsets(!HAS_PIXEL_OPERANDS || holds(row) ? pixel(row) : Pixel{});
    }
  };
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_backward_data_wgmma(const __grid_constant__ TensorMap input_map,
                             const __grid_constant__ TensorMap weight_map,
                             const __grid_constant__ TensorMap operand_map,
                             const __grid_constant__ TensorMap output_map,
                             const __grid_constant__ ConvParams params) {
  WgmmaPipeline<PhaseMainloop>{{params}, {input_map, weight_map, operand_map, output_map}}.run();
}
