// A transposed convolution whose filter is a whole number of strides long, on Hopper, as a sub-pixel
// convolution.
//
// A cell is a stride of output pixels along each axis, and each of them a phase. All phases of a cell read
// the same inputs, so they are a convolution of stride 1 whose output channels are (phase, channel). A tile's
// rows are BLOCK_M neighbouring cells, and its columns are panels of PHASE_PANEL channels of one phase. Each
// panel loads its own taps of the filter, and is stored to its own pixels.
//
// Constants: those of conv/geometry.cuh for that convolution, but with OUT_CHANNELS and the strides of the
// real output; those of conv/tma_loads.cuh and conv/wgmma_mainloop.cuh; PHASE_PANEL; and
//   PHASES_D/H/W     the stride
//   CROPPED_D/H/W    phases of the first cell that lie before the output
//   EXTENT_D/H/W     the output's extents
//   K_MAJOR_WEIGHTS  whether the weight's innermost axis is its input channels, and not its output channels
#include <conv/vocabulary.cuh>

#include "conv/channel_rows.cuh"
#include "conv/tma_loads.cuh"
#include "conv/wgmma_mainloop.cuh"

constexpr int PANELS = BLOCK_N / PHASE_PANEL;
constexpr int PHASE_COLUMNS = ceil_div(OUT_CHANNELS, PHASE_PANEL) * PHASE_PANEL;
constexpr int COLUMNS = PHASES_D * PHASES_H * PHASES_W * PHASE_COLUMNS;

static_assert(!STAGED_OUTPUT && BLOCK_N % PHASE_PANEL == 0);

// `n` is 0, but for the columns past the last.
__device__ __forceinline__ Pixel phase_of(u32 column) {
  return pixel_in<u32>(column / PHASE_COLUMNS, PHASES_D, PHASES_H, PHASES_W);
}

// Which of the real filter's taps a phase multiplies at a tap of the cells' convolution.
__device__ __forceinline__ int filter_tap(Pixel phase, Tap tap) {
  const int d = (KD - 1 - tap.d) * PHASES_D + phase.d;
  const int h = (KH - 1 - tap.h) * PHASES_H + phase.h;
  const int w = (KW - 1 - tap.w) * PHASES_W + phase.w;
  return (d * (KH * PHASES_H) + h) * (KW * PHASES_W) + w;
}

// One phase's pixels of a run of cells, as `WarpgroupOutput` takes them.
struct PhaseRows {
  static constexpr bool ARE_PAIRED = false;
  const PixelRun& cells;
  Pixel phase;

  __device__ Pixel pixel(int row) const {
    const Pixel cell = cells.conv.pixel(cells.first_pixel + row);
    return {cell.n, cell.d * PHASES_D + phase.d - CROPPED_D, cell.h * PHASES_H + phase.h - CROPPED_H,
            cell.w * PHASES_W + phase.w - CROPPED_W};
  }
  __device__ bool holds(int row) const {
    const Pixel at = pixel(row);
    const auto within = [](u32 position, int extent, int covered) {
      return extent == covered || position < static_cast<u32>(extent);
    };
    return cells.holds(row) && (COLUMNS % BLOCK_N == 0 || phase.n == 0) &&
           within(at.d, EXTENT_D, OUT_D * PHASES_D) && within(at.h, EXTENT_H, OUT_H * PHASES_H) &&
           within(at.w, EXTENT_W, OUT_W * PHASES_W);
  }
  __device__ ResultOffsets offsets(int row) const {
    return cells.conv.offsets(!HAS_PIXEL_OPERANDS || holds(row) ? pixel(row) : Pixel{});
  }
};

struct SubpixelOutput : WarpgroupOutput<> {
  using WarpgroupOutput::WarpgroupOutput;

  __device__ __forceinline__ void prepare(const PixelRun&, u32 column) {
    load_channel_operands<PHASE_COLUMNS>(column % PHASE_COLUMNS);
  }

  __device__ __forceinline__ void store(Accumulators& acc, const PixelRun& cells, u32 column) {
    buffer.send(cells, column, barrier, [&] { store_panels<0>(acc, cells, column); });
  }

  template <int FIRST>
  __device__ __forceinline__ void store_panels(Accumulators& acc, const PixelRun& cells, u32 column) const {
    store_directly<FIRST, PHASE_PANEL>(acc, PhaseRows{cells, phase_of(column + FIRST)},
                                       (column + FIRST) % PHASE_COLUMNS);
    if constexpr (FIRST + PHASE_PANEL < BLOCK_N) store_panels<FIRST + PHASE_PANEL>(acc, cells, column);
  }
};

struct SubpixelMainloop : ConvMainloop {
  using Output = SubpixelOutput;
  using Inputs = KMajor<BLOCK_M>;
  using Panels = MnMajor<BLOCK_N, PHASE_PANEL>;
  using Weights = Choose<K_MAJOR_WEIGHTS, KMajor<BLOCK_N>, Panels>;
  using Mma = SharedMma<Inputs, Weights, ROW_PRODUCTS>;
  static constexpr int STAGE_BYTES = ceil_div(Mma::BYTES, 1024) * 1024;
  static constexpr int COLUMN_TILES = ceil_div(COLUMNS, BLOCK_N);

  static __device__ void set_up(u8* stages) { pad_rows<STAGES * STAGE_BYTES, THREADS>(stages); }
  static __device__ u32 row_tiles(const Conv& conv) {
    return ceil_div(static_cast<u32>(conv.pixels()), BLOCK_M);
  }
  static __device__ u32 steps(const Conv&, const WorkTile&) { return STEPS; }

  struct Loader {
    const Maps& maps;
    PixelLoads cells;
    ReductionStep step;
    u32 column;

    __device__ Loader(const Conv& conv, const Maps& all_maps, const WorkTile& work, u32 first_step)
        : maps(all_maps), cells(conv, work.row_tile * BLOCK_M), step(first_step), column(work.column) {}

    __device__ __forceinline__ void issue_next(u8* stage, Mbarrier* full) {
      constexpr int PANEL_BYTES =
          K_MAJOR_WEIGHTS ? PHASE_PANEL * LOADED_ROW_BYTES : Panels::loaded_bytes(OUT_CHANNELS);
      mbarrier_expect(full, BLOCK_M * LOADED_ROW_BYTES + PANELS * PANEL_BYTES);
      cells.issue(stage, maps.input, full, step.tap, step.channel);
#pragma unroll
      for (int first = 0; first < BLOCK_N; first += PHASE_PANEL) {
        const int channel = (column + first) % PHASE_COLUMNS;
        tma_load(stage + Inputs::BYTES + Weights::offset(first, 0), maps.weight, full,
                 K_MAJOR_WEIGHTS ? step.channel : channel, filter_tap(phase_of(column + first), step.tap),
                 K_MAJOR_WEIGHTS ? channel : step.channel);
      }
      step.advance();
    }
  };

  struct Rows : PixelRun {
    __device__ Rows(const Conv& conv, const WorkTile& work, int first_row)
        : PixelRun{conv, work.row_tile * BLOCK_M + first_row} {}
  };
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_subpixel_wgmma(const __grid_constant__ TensorMap input_map,
                        const __grid_constant__ TensorMap weight_map,
                        const __grid_constant__ ConvParams params) {
  // Without STAGED_OUTPUT, nothing reads the last two maps.
  WgmmaPipeline<SubpixelMainloop>{{params}, {input_map, weight_map, input_map, input_map}}.run();
}
