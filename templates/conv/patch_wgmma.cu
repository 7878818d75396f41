// TF32 convolution of a channels-first input on Hopper, with the input and the weights read where they lie.
//
// A tile's rows are BLOCK_OH x BLOCK_OW output pixels of one image. A step is BLOCK_K channels and all their
// taps, in the weights' own order. TMA loads the patch of input under the tile once, halo and zero padding
// included. wgmma cannot transpose 32-bit operands, so each thread picks its part of the left operand out of
// the patch.
//
// With PAIRED, a thread's two rows are neighbouring pixels, which it reads and writes as one.
//
// Constants: those above; PATCH_H and PATCH_W, the extents of the patch; and those of conv/geometry.cuh and
// conv/wgmma_mainloop.cuh.
#include <conv/vocabulary.cuh>

#include "common/swizzle.cuh"
#include "conv/wgmma_mainloop.cuh"
#include "ptx/wgmma_registers.cuh"

struct PatchMainloop : ConvMainloop {
  // A box starts on 16 bytes, so the patch begins a little left of the padding.
  static constexpr int LEFT = ceil_div(PAD_W, 4) * 4;
  static constexpr int PLANE = PATCH_H * PATCH_W;
  // A step's weights lie in panels, each as wide as one swizzle allows.
  static constexpr int TERMS = BLOCK_K * TAPS;
  static constexpr int PANEL_TERMS = TERMS % 32 == 0 ? 32 : 16;
  static constexpr int PANEL_BYTES = BLOCK_N * PANEL_TERMS * 4;
  static constexpr int WEIGHT_BYTES = BLOCK_N * TERMS * 4;
  static constexpr int LOADED_BYTES = WEIGHT_BYTES + BLOCK_K * PLANE * 4;
  static constexpr int STAGE_BYTES = ceil_div(LOADED_BYTES, 1024) * 1024;
  static constexpr int TILES_ACROSS = ceil_div(OUT_W, BLOCK_OW);
  static constexpr int TILES_DOWN = ceil_div(OUT_H, BLOCK_OH);

  static_assert(is_same<T, f32> && TF32 && KD == 1 && !STAGED_OUTPUT && SLABS == 1 && BLOCK_K % 16 == 0);
  static_assert(BLOCK_OH * BLOCK_OW <= BLOCK_M && (TILES_ACROSS == 1 || BLOCK_OW * STRIDE_W % 4 == 0));

  static __device__ u32 row_tiles(const Conv& conv) { return conv.params.batch * TILES_DOWN * TILES_ACROSS; }
  static __device__ u32 steps(const Conv&, const WorkTile&) { return ceil_div(IN_CHANNELS, BLOCK_K); }

  static __device__ Pixel first_pixel_of(u32 pixel_tile) {
    const Pixel tile = pixel_in<u32>(pixel_tile, 1, TILES_DOWN, TILES_ACROSS);
    return {tile.n, 0, tile.h * BLOCK_OH, tile.w * BLOCK_OW};
  }

  // The pixel of a tile that a row stands for.
  static __device__ u32 pixel_index(u32 row) {
    return PAIRED ? row / 16 * 16 + row % 8 * 2 + row % 16 / 8 : row;
  }

  struct Loader {
    const Maps& maps;
    Pixel corner;
    int out_channel;
    int channel;

    __device__ Loader(const Conv&, const Maps& all_maps, const WorkTile& work, u32 first_step)
        : maps(all_maps),
          corner(source_of(first_pixel_of(work.row_tile))),
          out_channel(work.column),
          channel(first_step * BLOCK_K) {}

    __device__ __forceinline__ void issue_next(u8* stage, Mbarrier* full) {
      mbarrier_expect(full, LOADED_BYTES);
      tma_load(stage + WEIGHT_BYTES, maps.input, full, corner.w + PAD_W - LEFT, corner.h, channel, corner.n);
#pragma unroll
      for (int panel = 0; panel < TERMS / PANEL_TERMS; ++panel) {
        tma_load(stage + panel * PANEL_BYTES, maps.weight, full, channel * TAPS + panel * PANEL_TERMS,
                 out_channel);
      }
      channel += BLOCK_K;
    }
  };

  struct Mma {
    static constexpr int PENDING = 0;
    // One product takes 8 terms. The next group's operands are read while a group's products run.
    static constexpr int PRODUCTS = TERMS / 8;
    static constexpr int GROUP = PRODUCTS % 4 == 0 ? 4 : PRODUCTS % 3 == 0 ? 3 : 2;

    const u8* patches;
    u64 weight;
    // Byte offsets in the patch of this thread's two pixels, and of its terms. Those repeat every 8 channels.
    int pixel_at[2];
    int term_at[2 * TAPS];

    __device__ Mma(const u8* stages, int first_row)
        : patches(stages + WEIGHT_BYTES), weight(Swizzled<4 * PANEL_TERMS>::descriptor(stages)) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const u32 row = smaller<u32>(pixel_index(first_row + wgmma_row(i)), BLOCK_OH * BLOCK_OW - 1 - PAIRED);
        pixel_at[i] = 4 * (row / BLOCK_OW * STRIDE_H * PATCH_W + row % BLOCK_OW * STRIDE_W + LEFT - PAD_W);
      }
#pragma unroll
      for (int i = 0; i < 2 * TAPS; ++i) {
        const u32 term = 4 * i + threadIdx.x % 4;
        const Tap tap = tap_at(term % TAPS);
        term_at[i] = 4 * (term / TAPS * PLANE + tap.h * DILATION_H * PATCH_W + tap.w * DILATION_W);
      }
    }

    __device__ __forceinline__ void issue(Accumulators& acc, const Step& step) const {
      const u32 stage_offset = step.stage_offset;
      const u8* patch = patches + stage_offset;
#pragma unroll
      for (int first = 0; first < PRODUCTS; first += GROUP) {
        Vector<u32, 4> inputs[GROUP];
#pragma unroll
        for (int i = 0; i < 4 * GROUP; ++i) {
          const int product = first + i / 4;
          const int at =
              product / TAPS * 8 * PLANE * 4 + term_at[product % TAPS * 2 + i / 2 % 2] + pixel_at[i % 2];
          if constexpr (!PAIRED) {
            inputs[i / 4].at[i % 4] = *reinterpret_cast<const u32*>(patch + at);
          } else if (i % 2 == 0) {
            const auto both = *reinterpret_cast<const Vector<u32, 2>*>(patch + at);
            inputs[i / 4].at[i % 4] = both.at[0];
            inputs[i / 4].at[i % 4 + 1] = both.at[1];
          }
        }
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < GROUP; ++i) {
          const int term = 8 * (first + i);
          const u32 at = stage_offset + term / PANEL_TERMS * PANEL_BYTES + term % PANEL_TERMS * 4;
          wgmma<T, BLOCK_N>(acc[0], inputs[i], weight + at / 16, step.adds || term > 0);
        }
        wgmma_commit();
        if (first + GROUP < PRODUCTS) wgmma_wait<1>();
      }
      wgmma_wait<PENDING>();
    }
  };

  struct Rows {
    static constexpr bool ARE_PAIRED = PAIRED;
    const Conv& conv;
    Pixel first;
    int first_row;

    __device__ Rows(const Conv& problem, const WorkTile& work, int first_tile_row)
        : conv(problem), first(first_pixel_of(work.row_tile)), first_row(first_tile_row) {}

    __device__ Pixel pixel(int row) const {
      const u32 index = pixel_index(first_row + row);
      return {first.n, 0, first.h + static_cast<int>(index / BLOCK_OW),
              first.w + static_cast<int>(index % BLOCK_OW)};
    }
    __device__ bool holds(int row) const {
      return pixel_index(first_row + row) < BLOCK_OH * BLOCK_OW && pixel(row).h < OUT_H &&
             pixel(row).w < OUT_W;
    }
    __device__ ResultOffsets offsets(int row) const { return conv.offsets(holds(row) ? pixel(row) : first); }
  };
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_patch_wgmma(const __grid_constant__ TensorMap input_map,
                     const __grid_constant__ TensorMap weight_map,
                     const __grid_constant__ ConvParams params) {
  WgmmaPipeline<PatchMainloop>{{params}, {input_map, weight_map, input_map, input_map}}.run();
}
