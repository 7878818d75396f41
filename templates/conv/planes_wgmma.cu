// TF32 convolution of a channels-first input on Hopper, with output channels as the rows and pixels as the
// columns. The input and the weights are read where they lie.
//
// A step is BLOCK_K channels and all their taps. wgmma cannot transpose 32-bit operands, so a crew of warps
// loads the patch and stores it as [4 channels][phase of the stride][pixel][channel]. With no swizzle wgmma
// can start at any pixel, and a tap is only another start. TMA loads the weights in their own order, and each
// thread picks its part of the left operand out of them.
//
// Constants: CREWS and CREW_WARPS; PATCH_ROOM, the pixels from one phase to the next; and those of
// conv/geometry.cuh, conv/patch_tile.cuh, conv/relayed_output.cuh and conv/wgmma_pipeline.cuh.
#include <conv/vocabulary.cuh>

#include "conv/patch_tile.cuh"
#include "conv/relayed_output.cuh"
#include "conv/wgmma_pipeline.cuh"
#include "ptx/wgmma_registers.cuh"

struct PlanesFeed : ConvFeed {
  using Output = RelayedOutput<1, PatchColumns>;
  static constexpr int COLUMN_STEP = BLOCK_M;
  static constexpr int COLUMN_TILES = ceil_div(OUT_CHANNELS, BLOCK_M);
  static constexpr int CREWS = ::CREWS;
  static constexpr int CREW_WARPS = ::CREW_WARPS;

  // Four weights more than a step needs put the 8 rows that a warp reads in different banks.
  static constexpr int WEIGHT_PITCH = BLOCK_K * TAPS + 4;
  static constexpr int WEIGHT_ROWS = smaller(BLOCK_M, OUT_CHANNELS);
  static constexpr int WEIGHT_ROOM = ceil_div(WEIGHT_ROWS, 16) * 16;
  static constexpr int PATCH_AT = WEIGHT_ROOM * WEIGHT_PITCH * 4;
  static constexpr int QUAD_PIXELS = STRIDE_H * STRIDE_W * PATCH_ROOM;
  static constexpr int STAGE_BYTES = ceil_div(PATCH_AT + BLOCK_K * QUAD_PIXELS * 4, 1024) * 1024;

  static_assert(is_same<T, f32> && TF32 && KD == 1 && TAPS > 1 && SLABS == 1 && BLOCK_K % 8 == 0);

  static __device__ u32 row_tiles(const Conv& conv) { return patch_tiles(conv); }
  static __device__ u32 steps(const Conv&, const Job&) { return ceil_div(IN_CHANNELS, BLOCK_K); }

  // Where the input pixel lies that is so far from the patch's corner.
  static __device__ constexpr u32 place_of(u32 down, u32 across) {
    return (down % STRIDE_H * STRIDE_W + across % STRIDE_W) * PATCH_ROOM + down / STRIDE_H * PATCH_W +
           across / STRIDE_W;
  }

  struct Loader {
    static constexpr int THREADS = 32 * CREW_WARPS;
    static constexpr int SPAN_H = (BLOCK_OH - 1) * STRIDE_H + (KH - 1) * DILATION_H + 1;
    static constexpr int SPAN_W = (BLOCK_OW - 1) * STRIDE_W + (KW - 1) * DILATION_W + 1;
    // Less than the span where the padding before a row also ends the row above.
    static constexpr int ROW_PIXELS = STRIDE_W == 1 ? PATCH_W : SPAN_W;
    static constexpr int PIXELS = (SPAN_H - 1) * ROW_PIXELS + SPAN_W;
    // A thread has all the loads of a batch in flight at once.
    static constexpr int BATCHES = ceil_div(PIXELS, 64 / BLOCK_K * THREADS);
    static constexpr int BATCH_PIXELS = ceil_div(PIXELS, BATCHES* THREADS);

    const Conv& conv;
    const Maps& maps;
    Pixel corner;
    int out_channel;

    __device__ Loader(const Conv& problem, const Maps& all_maps, const Job& job)
        : conv(problem),
          maps(all_maps),
          corner(source_of(first_pixel_of(job.row_tile))),
          out_channel(job.column) {}

    __device__ __forceinline__ void fill(u8* stage, Mbarrier* filled, u32 step) const {
      const int channel = step * BLOCK_K;
      const u32 thread = threadIdx.x % THREADS;
      if (thread < 32 && elect_one()) {
        mbarrier_expect(filled, WEIGHT_ROWS * WEIGHT_PITCH * 4);
        tma_load(stage, maps.weight, filled, channel * TAPS, out_channel);
      }
#pragma unroll 1
      for (int batch = 0; batch < BATCHES; ++batch)
        copy(stage + PATCH_AT, channel, batch * BATCH_PIXELS * THREADS + thread);
      fence_async_shared();
      __syncwarp();
      if (thread % 32 == 0) mbarrier_arrive(filled);
    }

    __device__ __forceinline__ void copy(u8* patch, int channel, u32 first_pixel) const {
      const T* const planes = conv.input() + channel * conv.input_channel_stride();
      f32 values[BATCH_PIXELS][BLOCK_K];
#pragma unroll
      for (int i = 0; i < BATCH_PIXELS; ++i) {
        const u32 pixel = first_pixel + i * THREADS;
        const Pixel at{corner.n, 0, corner.h + static_cast<int>(pixel / ROW_PIXELS),
                       corner.w + static_cast<int>(pixel % ROW_PIXELS)};
        const bool is_inside = pixel < PIXELS && conv.in_input(at);
        const T* const from = opaque_global(planes + conv.input_offset(at));
#pragma unroll
        for (int c = 0; c < BLOCK_K; ++c) {
          const bool is_channel = IN_CHANNELS % BLOCK_K == 0 || channel + c < IN_CHANNELS;
          values[i][c] = is_inside && is_channel ? from[c * conv.input_channel_stride()] : 0;
        }
      }
      __syncwarp();  // Keeps the loads above the first store.
#pragma unroll
      for (int i = 0; i < BATCH_PIXELS; ++i) {
        const u32 pixel = first_pixel + i * THREADS;
        if (pixel >= PIXELS) break;
        auto* const to =
            reinterpret_cast<Vector<u32, 4>*>(patch) +
            (STRIDE_H * STRIDE_W == 1 ? pixel : place_of(pixel / ROW_PIXELS, pixel % ROW_PIXELS));
#pragma unroll
        for (int quad = 0; quad < BLOCK_K / 4; ++quad) {
          const f32* const four = &values[i][4 * quad];
          to[quad * QUAD_PIXELS] = {{round_to_even_tf32(four[0]), round_to_even_tf32(four[1]),
                                     round_to_even_tf32(four[2]), round_to_even_tf32(four[3])}};
        }
      }
    }
  };

  struct Multiplier {
    static constexpr int PENDING = 1;
    // A product is 8 channels of one tap. A group's weights are read while the group before it runs, so two
    // sets of registers take turns, and a step has an even number of groups.
    static constexpr int PRODUCTS = BLOCK_K / 8 * TAPS;
    static constexpr int MOST_IN_GROUP = BLOCK_N > 128 ? 3 : 5;
    static constexpr int PRODUCT_GROUPS = 2 * ceil_div(PRODUCTS, 2 * MOST_IN_GROUP);

    const u8* weights;  // This thread's first.
    u64 pixels;

    // Warps past the last output channel read another's rows.
    __device__ Multiplier(const u8* stages, int first_row)
        : weights(stages +
                  4 * ((first_row + wgmma_row(0)) % WEIGHT_ROOM * WEIGHT_PITCH + threadIdx.x % 4 * TAPS)),
          pixels(unswizzled_descriptor(stages + PATCH_AT, 16 * QUAD_PIXELS, 16 * GROUP_PIXELS)) {}

    template <class Callback>
    __device__ __forceinline__ void issue(Sums& sums, const Step& step,
                                          const Callback& on_prior_ended) const {
      const u32* const own = reinterpret_cast<const u32*>(weights + step.stage_offset);
#pragma unroll
      for (int group = 0; group < PRODUCT_GROUPS; ++group) {
        const int first = group * PRODUCTS / PRODUCT_GROUPS;
        const int count = (group + 1) * PRODUCTS / PRODUCT_GROUPS - first;
        Vector<u32, 4> left[MOST_IN_GROUP];
#pragma unroll
        for (int i = 0; i < 4 * MOST_IN_GROUP; ++i) {
          const int product = first + i / 4;
          const int channel = product / TAPS * 8 + i / 2 % 2 * 4;
          if (i / 4 < count)
            left[i / 4].at[i % 4] = own[i % 2 * 8 * WEIGHT_PITCH + channel * TAPS + product % TAPS];
        }
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < MOST_IN_GROUP; ++i) {
          const int product = first + i;
          const Tap tap = tap_at(product % TAPS);
          const u32 start =
              product / TAPS * 2 * QUAD_PIXELS + place_of(tap.h * DILATION_H, tap.w * DILATION_W);
          if (i < count)
            wgmma<T, BLOCK_N>(sums[0], left[i], pixels + (step.stage_offset / 16 + start),
                              step.adds || product > 0);
        }
        wgmma_commit();
        wgmma_wait<PENDING>();
        if (group == 0) on_prior_ended();
      }
    }
  };

  struct Rows : Output::Rows {
    __device__ Rows(const Conv& conv, const Job& job, int first_row)
        : Output::Rows{{conv, job.row_tile}, first_row} {}
  };
};

extern "C" __global__ void __launch_bounds__(128 * WARPGROUPS + 32 * CREWS * CREW_WARPS, BLOCKS_PER_SM)
    conv_planes_wgmma(const __grid_constant__ TensorMap weight_map,
                      const __grid_constant__ ConvParams params) {
  WgmmaPipeline<PlanesFeed>{{params}, {weight_map, weight_map, weight_map, weight_map}}.run();
}
