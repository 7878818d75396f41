// A 1x1 convolution on Hopper whose 16-bit input goes through a prologue. It is tiled and loaded as
// conv/gemm_tma_wgmma.cu, but each warp reads its pixels from the stage by ldmatrix, applies the prologue,
// and gives wgmma the rounded results in registers.
//
// The prologue's channel operands lie in a table after the stages. Its one operand of an image and channel,
// the gate, comes with each stage: a row for each of the IMAGES that a tile can meet.
//
// Constants: IMAGES, which is 0 with no gate; ONLY_GATE, where the prologue is the product with it; PROLOGUE
// and PROLOGUE_*, as EPILOGUE; and those of conv/geometry.cuh, conv/tma_loads.cuh and
// conv/wgmma_mainloop.cuh.
#include <conv/vocabulary.cuh>

#include "conv/channel_rows.cuh"
#include "conv/tma_loads.cuh"
#include "conv/wgmma_mainloop.cuh"
#include "ptx/wgmma_registers.cuh"

using PrologueParams = ConvParamsWith<OperandWord, larger(PROLOGUE_WORDS, 1)>;
using InputValues = PROLOGUE_CHANNEL_OPERANDS;
using Gate = PROLOGUE_PIXEL_OPERANDS;

constexpr u32 IMAGE_PIXELS = IMAGES > 0 ? OUT_D* OUT_H* OUT_W : 1;
static_assert(sizeof(T) == 2 && TAPS == 1 && Gate::COUNT == (IMAGES > 0) && Gate::IMAGE_COUNT == Gate::COUNT);

struct PrologueMainloop : ConvMainloop {
  struct Problem : Conv {
    const OperandWord* prologue_words;
    const TensorMap& gate_map;
  };

  using Inputs = KMajor<BLOCK_M>;
  using Weights = KMajor<BLOCK_N>;
  static constexpr int GATE_AT = Inputs::BYTES + Weights::BYTES;
  static constexpr int STAGE_BYTES = ceil_div(GATE_AT + IMAGES * ROW_BYTES, 1024) * 1024;

  // For each operand and each product's 16 channels, the four values that a thread needs lie together.
  static constexpr int TABLE_CHANNELS = STEPS * BLOCK_K;
  static constexpr int EXTRA_BYTES = ceil_div(InputValues::COUNT * TABLE_CHANNELS * 4, 1024) * 1024;
  static __device__ f32* table() { return reinterpret_cast<f32*>(dynamic_shared() + STAGES * STAGE_BYTES); }

  static __device__ void set_up(u8* stages) { pad_rows<STAGES * STAGE_BYTES, THREADS>(stages); }
  static __device__ u32 row_tiles(const Conv& conv) {
    return ceil_div(static_cast<u32>(conv.pixels()), BLOCK_M);
  }
  static __device__ u32 steps(const Conv&, const WorkTile&) { return STEPS; }

  // All consumers fill the table as they start, while the first stages load.
  struct Output : WarpgroupOutput<> {
    __device__ Output(const Problem& problem, const Maps& maps, u8* start, Shared& own_shared,
                      int own_barrier, bool is_first)
        : WarpgroupOutput(problem, maps, start, own_shared, own_barrier, is_first) {
      if constexpr (InputValues::COUNT > 0) {
        constexpr int LAST_NAMED_BARRIER = 15;
#pragma unroll 4
        for (int first = 0; first < TABLE_CHANNELS; first += 128 * WARPGROUPS) {
          const int channel = smaller<int>(first + threadIdx.x, TABLE_CHANNELS - 1);
          InputValues values;
          values.load(problem.prologue_words, smaller(channel, IN_CHANNELS - 1));
          if (first + threadIdx.x >= TABLE_CHANNELS) continue;
          const int place = channel / 16 * 16 + channel % 8 / 2 * 4 + channel % 16 / 8 * 2 + channel % 2;
#pragma unroll
          for (int i = 0; i < InputValues::COUNT; ++i)
            table()[i * TABLE_CHANNELS + place] = values.lanes[InputValues::FIRST + i];
        }
        named_barrier_wait(LAST_NAMED_BARRIER, 128 * WARPGROUPS);
      }
    }
  };

  struct Loader {
    TmaLoads loads;
    ReductionStep step;
    const TensorMap& gate_map;
    int first_image;

    __device__ Loader(const Problem& problem, const Maps& maps, const WorkTile& work, u32 first_step)
        : loads(problem, maps.input, maps.weight, work.row_tile * BLOCK_M, work.column),
          step(first_step),
          gate_map(problem.gate_map),
          first_image(work.row_tile * BLOCK_M / IMAGE_PIXELS) {}

    __device__ __forceinline__ void issue_next(u8* stage, Mbarrier* full) {
      mbarrier_expect(full, (BLOCK_M + BLOCK_N + IMAGES) * LOADED_ROW_BYTES);
      loads.issue(step, stage, stage + Inputs::BYTES, full);
      if constexpr (IMAGES > 0) tma_load(stage + GATE_AT, gate_map, full, step.channel, first_image);
      step.advance();
    }
  };

  struct Mma {
    // A step is two groups of products, so that one's operands are made while the other runs.
    static constexpr int GROUP = ceil_div(ROW_PRODUCTS, 2);
    static constexpr int PENDING = ROW_PRODUCTS > 1 ? 1 : 0;
    using Fragment = Vector<u32, 4>;

    const u8* stages;
    u64 weights;
    u32 row;  // The one that this thread names to ldmatrix, in the first slab.

    __device__ Mma(const u8* first_stage, int first_row)
        : stages(first_stage),
          weights(Weights::descriptor(first_stage + Inputs::BYTES)),
          row(first_row + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 16) {}

    __device__ __forceinline__ void issue(Accumulators& acc, const Step& step) const {
#pragma unroll
      for (int first = 0; first < ROW_PRODUCTS; first += GROUP) {
        Fragment inputs[GROUP][SLABS];
#pragma unroll
        for (int i = 0; i < GROUP && first + i < ROW_PRODUCTS; ++i) make_operands(inputs[i], step, first + i);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < GROUP && first + i < ROW_PRODUCTS; ++i) {
#pragma unroll
          for (int slab = 0; slab < SLABS; ++slab) {
            wgmma<T, BLOCK_N>(acc[slab], inputs[i][slab],
                              weights + (step.stage_offset + Weights::offset(0, first + i)) / 16,
                              step.adds || first + i > 0);
          }
        }
        wgmma_commit();
        wgmma_wait<PENDING>();
      }
    }

    // A fragment's registers are the upper and the lower rows of 8 channels, and then of the next 8.
    __device__ __forceinline__ void make_operands(Fragment (&inputs)[SLABS], const Step& step,
                                                  int product) const {
      const u8* stage = stages + step.stage_offset;
      const u32 piece = 2 * product + threadIdx.x % 32 / 16;
      const int channel = step.index * BLOCK_K + 16 * product;
      InputValues values[4];
#pragma unroll
      for (int i = 0; i < InputValues::COUNT; ++i) {
        const auto four = load_widened<4>(table() + i * TABLE_CHANNELS + channel + threadIdx.x % 4 * 4);
#pragma unroll
        for (int j = 0; j < 4; ++j) values[j].lanes[InputValues::FIRST + i] = four.at[j];
      }
#pragma unroll
      for (int slab = 0; slab < SLABS; ++slab) {
        inputs[slab] = load_matrices(stage + Swizzled<ROW_BYTES>::offset(row + 64 * slab, piece));
        Fragment gates{};
        if constexpr (IMAGES > 0) {
          const u32 image = (step.work.row_tile * BLOCK_M % IMAGE_PIXELS + row + 64 * slab) / IMAGE_PIXELS;
          gates = load_matrices(stage + GATE_AT + Swizzled<ROW_BYTES>::offset(image, piece));
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          inputs[slab].at[i] = apply(inputs[slab].at[i], values + i / 2 * 2, gates.at[i]) &
                               existing(channel + i / 2 * 8, 16 * product + i / 2 * 8);
        }
      }
    }

    static __device__ __forceinline__ u32 apply(u32 pair, const InputValues* values, u32 gates) {
      if constexpr (ONLY_GATE) return multiply_pairs<T>(pair, gates);
      const Vector<f32, 2> x = widen_pair<T>(pair);
      const auto gate = Gate::from_pair(0, widen_pair<T>(gates));
      return narrow_pair<T>(expression::evaluate<PROLOGUE, true>(x.at[0], values[0], gate, 0),
                            expression::evaluate<PROLOGUE, true>(x.at[1], values[1], gate, 1));
    }

    // The bits of this thread's pair that are channels, among 8 that start at `channel`, and at `in_step` in
    // their step. The weights of the others are zero, but the prologue may have made them infinite.
    static __device__ __forceinline__ u32 existing(int channel, int in_step) {
      if ((STEPS - 1) * BLOCK_K + in_step + 8 <= IN_CHANNELS) return ~0U;
      const int left = IN_CHANNELS - channel - (IN_CHANNELS % 8 == 0 ? 0 : threadIdx.x % 4 * 2);
      return left <= 0 ? 0 : IN_CHANNELS % 2 == 1 && left == 1 ? 0xffff : ~0U;
    }
  };

  struct Rows : PixelRun {
    __device__ Rows(const Conv& conv, const WorkTile& work, int first_row)
        : PixelRun{conv, work.row_tile * BLOCK_M + first_row} {}
  };
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_prologue_wgmma(const __grid_constant__ TensorMap input_map,
                        const __grid_constant__ TensorMap weight_map,
                        const __grid_constant__ TensorMap operand_map,
                        const __grid_constant__ TensorMap output_map,
                        const __grid_constant__ TensorMap gate_map, const __grid_constant__ ConvParams params,
                        const __grid_constant__ PrologueParams prologue) {
  const PrologueMainloop::Problem problem{{params}, prologue.operands, gate_map};
  WgmmaPipeline<PrologueMainloop>{problem, {input_map, weight_map, operand_map, output_map}}.run();
}
