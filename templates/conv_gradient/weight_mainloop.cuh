// What the weight gradient's mainloops of gemm/wgmma_pipeline.cuh share. A tile's rows are output channels.
// Its columns are panels, each of PANEL input channels at one tap. A step is BLOCK_K output pixels.
//
// With TO_PARTS, the pixels are split into parts, each a tile of its own, whose f32 sums go to the workspace.
//
// Constants: those above; CLUSTER_M and CLUSTER_N, the tiles of a cluster along each side; and those of
// conv/geometry.cuh and conv/wgmma_mainloop.cuh.
#pragma once

#include "common/quad.cuh"
#include "conv/wgmma_mainloop.cuh"
#include "conv_gradient/weight_store.cuh"

constexpr int TAP_PANELS = ceil_div(IN_CHANNELS, PANEL);
constexpr int ALL_PANELS = TAPS * TAP_PANELS;
constexpr int CHANNEL_TILES = ceil_div(OUT_CHANNELS, BLOCK_M);

// The gradient, or the parts.
__device__ __forceinline__ void* destination(const Conv& conv) {
  return const_cast<void*>(conv.params.weight);
}

struct GradientOutput {
  static constexpr int BUFFER_BYTES = 0;
  struct Shared {
    __device__ void set_up() {}
  };

  const Conv& conv;

  __device__ GradientOutput(const Conv& problem, const Maps&, u8*, Shared&, int, bool) : conv(problem) {}

  template <class Rows>
  __device__ void prepare(const Rows&, int) {}
  __device__ void drain() const {}

  template <class Rows>
  __device__ __forceinline__ void store(Accumulators& acc, const Rows& rows, int column) const {
    constexpr bool WHOLE_GROUPS = sizeof(T) == 2 && !TO_PARTS && PANEL >= 32 && WEIGHTS_JOIN<8>;
#pragma unroll
    for (int panel = 0; panel < BLOCK_N / PANEL; ++panel) {
      const u32 index = column / PANEL + panel;
      if (ALL_PANELS % (BLOCK_N / PANEL) != 0 && index >= ALL_PANELS) break;
      const int first_channel = index % TAP_PANELS * PANEL;
#pragma unroll
      for (int half = 0; half < 2 * SLABS; ++half) {
        const int out_channel = rows.first + wgmma_row(half);
        const bool holds_row = OUT_CHANNELS % BLOCK_M == 0 || out_channel < OUT_CHANNELS;
        const f32* row = &acc[half / 2][panel * PANEL / 2 + half % 2 * 2];
        const u32 tap = index / TAP_PANELS;
        T* weights = static_cast<T*>(destination(conv)) + weight_offset(out_channel, tap_at(tap), 0);
        f32* part = static_cast<f32*>(destination(conv)) + rows.part * WEIGHT_COUNT +
                    (i64{out_channel} * TAPS + tap) * IN_CHANNELS;
        const auto holds = [&](int channel) {
          return holds_row && (IN_CHANNELS % PANEL == 0 || channel < IN_CHANNELS);
        };
#pragma unroll
        for (int group = 0; group < PANEL / 8; group += WHOLE_GROUPS ? 4 : 1) {
          const f32* pair = row + 4 * group;
          const int channel = first_channel + 8 * group + threadIdx.x % 4 * (WHOLE_GROUPS ? 8 : 2);
          if constexpr (WHOLE_GROUPS) {
            const Vector<u32, 4> eight = gather_group<T>(pair);
            if (holds(channel)) *reinterpret_cast<Vector<u32, 4>*>(opaque_global(weights + channel)) = eight;
          } else if constexpr (TO_PARTS && IN_CHANNELS % 2 == 0) {
            if (holds(channel)) store_narrowed<2>(part + channel, {{pair[0], pair[1]}});
          } else if constexpr (!TO_PARTS && WEIGHTS_JOIN<2>) {
            if (holds(channel)) store_narrowed<2>(weights + channel, {{pair[0], pair[1]}});
          } else {
#pragma unroll
            for (int i = 0; i < 2; ++i) {
              if (!holds(channel + i)) continue;
              if constexpr (TO_PARTS) {
                part[channel + i] = pair[i];
              } else {
                weights[(channel + i) * WEIGHT::C] = narrow<T>(pair[i]);
              }
            }
          }
        }
      }
    }
  }
};

// `Steps::of(conv)` counts the steps of the whole reduction.
template <class Steps>
struct WeightMainloop : ConvMainloop {
  using Output = GradientOutput;
  static constexpr int COLUMN_TILES = ceil_div(ALL_PANELS, BLOCK_N / PANEL);
  static constexpr bool MAY_HAVE_NO_STEPS = true;
  using Cluster = TileCluster<CLUSTER_M, CLUSTER_N>;
  static_assert(CHANNEL_TILES % CLUSTER_M == 0);

  static __device__ u32 parts(const Conv& conv) { return TO_PARTS ? conv.params.parts : 1; }
  static __device__ u32 row_tiles(const Conv& conv) { return parts(conv) * CHANNEL_TILES; }

  // The first parts are a step longer than the others.
  static __device__ u32 first_step_of(const Conv& conv, u32 part) {
    const u32 all = Steps::of(conv);
    return part * (all / parts(conv)) + smaller(part, all % parts(conv));
  }
  static __device__ u32 steps(const Conv& conv, const WorkTile& work) {
    const u32 part = work.row_tile / CHANNEL_TILES;
    return first_step_of(conv, part + 1) - first_step_of(conv, part);
  }

  struct Rows {
    int first;
    u32 part;

    __device__ Rows(const Conv&, const WorkTile& work, int first_row)
        : first(work.row_tile % CHANNEL_TILES * BLOCK_M + first_row), part(work.row_tile / CHANNEL_TILES) {}
  };
};
