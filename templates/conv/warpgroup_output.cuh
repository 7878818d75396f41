// The epilogue of one warpgroup, whose wgmma sums cover SLABS x 64 pixels and BLOCK_N channels.
//
// With STAGED_OUTPUT the results go through an `OutputBuffer`. Without it each thread stores its own, to any
// view: each row that `Rows` `holds` to its `site`, which for any other row is some site that may be read.
// Where they `ARE_PAIRED`, a thread's two rows are neighbours in one aligned access.
#pragma once

#include "common/quad.cuh"
#include "common/swizzle.cuh"
#include "conv/output_buffer.cuh"
#include "ptx/matrix.cuh"
#include "ptx/wgmma.cuh"

// The row of this thread's sums in the upper or lower half of a slab: 0 to 2 SLABS - 1.
__device__ __forceinline__ int wgmma_row(int half) {
  return half / 2 * 64 + threadIdx.x % 128 / 32 * 16 + half % 2 * 8 + threadIdx.x % 32 / 4;
}

// With INTERLEAVED, the slabs take turns in the buffer, 8 rows each.
template <int SLABS, bool INTERLEAVED = false>
struct WarpgroupOutput {
  static constexpr int THREADS = 128;
  static constexpr int ROWS = 64 * SLABS;
  // As wide as one swizzle allows.
  static constexpr int PANEL = BLOCK_N % 64 == 0 ? 64 : BLOCK_N % 32 == 0 ? 32 : 16;
  static constexpr int PANEL_BYTES = ROWS * PANEL * 2;
  using Buffer = OutputBuffer<BLOCK_N / PANEL, PANEL, ROWS>;
  static constexpr int BUFFER_BYTES = Buffer::BYTES;

  using Half = Choose<sizeof(T) == 2, T, f16>;
  using Sums = f32[SLABS][BLOCK_N / 2];

  struct alignas(16) Shared {
    f32 scale_shift[BLOCK_N / 2][4];  // Two channels' scales, then their shifts.
    f32 bias[BLOCK_N];
    Mbarrier residual_arrived;

    __device__ void set_up() { mbarrier_init(&residual_arrived, 1); }
  };

  const Conv& conv;
  Buffer buffer;
  Shared& shared;
  int barrier;  // A named barrier of this warpgroup's own.
  int terms_channel = -1;

  __device__ WarpgroupOutput(const Conv& problem, const Maps& maps, u8* start, Shared& own_shared,
                             int own_barrier, bool is_first)
      : conv(problem),
        buffer{maps, start, own_shared.residual_arrived, is_first},
        shared(own_shared),
        barrier(own_barrier) {}

  // Starts the loads that `store` needs.
  template <class Rows>
  __device__ __forceinline__ void prepare(const Rows& rows, int channel) {
    buffer.fetch_residual(rows, channel);
    if ((HAS_BIAS || HAS_SCALE_SHIFT) && channel != terms_channel) {
      terms_channel = channel;
      for (int column = threadIdx.x % THREADS; column < BLOCK_N; column += THREADS) {
        const ChannelTerms terms = load_terms(conv, channel + column);
        if constexpr (HAS_BIAS) shared.bias[column] = terms.bias;
        if constexpr (HAS_SCALE_SHIFT) {
          shared.scale_shift[column / 2][column % 2] = terms.scale;
          shared.scale_shift[column / 2][2 + column % 2] = terms.shift;
        }
      }
    }
    __syncwarp();
  }

  template <class Rows>
  __device__ __forceinline__ void store(Sums& sums, const Rows& rows, int channel) {
    buffer.send(rows, channel, barrier, [&] {
      if constexpr (STAGED_OUTPUT) {
        fill_buffer(sums);
      } else {
        store_directly(sums, rows, channel);
      }
    });
  }

  __device__ __forceinline__ void drain() const { buffer.drain(); }

  // Of this thread's two channels in a group of eight columns.
  __device__ __forceinline__ void read_terms(int group, ChannelTerms* terms) const {
    const int pair = 4 * group + threadIdx.x % 4;
    Vector<f32, 4> affine{};
    Vector<f32, 2> bias{};
    if constexpr (HAS_SCALE_SHIFT) affine = load_widened<4>(shared.scale_shift[pair]);
    if constexpr (HAS_BIAS) bias = load_widened<2>(shared.bias + 2 * pair);
    terms[0] = {bias.at[0], affine.at[0], affine.at[2]};
    terms[1] = {bias.at[1], affine.at[1], affine.at[3]};
  }

  // 16 x 16 results at a time: four matrices, of the upper and lower rows of two groups of columns.
  __device__ __forceinline__ void fill_buffer(const Sums& sums) {
    const u32 in_slab = threadIdx.x % THREADS / 32 * 16 + threadIdx.x % 16;
    const u32 row = INTERLEAVED ? in_slab / 8 * 8 * SLABS + in_slab % 8 : in_slab;
    const u32 half = threadIdx.x % 32 / 16;
#pragma unroll
    for (int column = 0; column < BLOCK_N; column += 16) {
      ChannelTerms terms[2][2];
      read_terms(column / 8, terms[0]);
      read_terms(column / 8 + 1, terms[1]);
      u8* line = buffer.start + column / PANEL * PANEL_BYTES +
                 Swizzled<2 * PANEL>::offset(row, column % PANEL / 8 + half);
#pragma unroll
      for (int slab = 0; slab < SLABS; ++slab) {
        u8* place = line + slab * (INTERLEAVED ? 8 : 64) * 2 * PANEL;
        Vector<u32, 4> matrices{};
        if constexpr (HAS_RESIDUAL) matrices = load_matrices(place);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Vector<f32, 2> residual = widen_pair<Half>(matrices.at[i]);
          const f32* sum = &sums[slab][column / 2 + 2 * i];
          matrices.at[i] = narrow_pair<Half>(finish(sum[0], terms[i / 2][0], residual.at[0]),
                                             finish(sum[1], terms[i / 2][1], residual.at[1]));
        }
        store_matrices(place, matrices);
      }
    }
  }

  // All results are finished before the first is stored, so that no branch parts the work on one from the
  // next.
  template <class Rows>
  __device__ __forceinline__ void store_directly(Sums& sums, const Rows& rows, int first_channel) const {
    constexpr bool WHOLE = OUT_CHANNELS % BLOCK_N == 0;
    constexpr int HALVES = 2 * SLABS;
    // The groups of eight columns that leave as 16 bytes of one thread.
    constexpr int WHOLE_GROUPS = sizeof(T) == 2 && ACCESS_WIDTH<OUTPUT, 8> == 8 ? BLOCK_N / 32 * 4 : 0;
    const int channel = first_channel + threadIdx.x % 4 * 2;
    const auto pair_of = [&](int part, int group) { return &sums[part / 2][4 * group + part % 2 * 2]; };

    Site sites[HALVES];
#pragma unroll
    for (int part = 0; part < HALVES; ++part) {
      sites[part] = channels_on(conv, rows.site(wgmma_row(part)), channel);
    }
#pragma unroll
    for (int group = 0; group < BLOCK_N / 8; ++group) {
      ChannelTerms terms[2];
      read_terms(group, terms);
#pragma unroll
      for (int part = 0; part < HALVES; ++part) {
        finish_channels<2, WHOLE>(conv, channels_on(conv, sites[part], 8 * group), channel + 8 * group,
                                  pair_of(part, group), terms);
      }
    }
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) wgmma_pin(sums[slab]);
    if constexpr (Rows::ARE_PAIRED) {
      if (!rows.holds(wgmma_row(0))) return;
#pragma unroll
      for (int i = 0; i < BLOCK_N / 4; ++i) {
        const int on = i / 2 * 8 + i % 2;
        if (!WHOLE && channel + on >= OUT_CHANNELS) break;
        store_narrowed<2>(opaque_global(conv.output() + channels_on(conv, sites[0], on).output),
                          {{pair_of(0, i / 2)[i % 2], pair_of(1, i / 2)[i % 2]}});
      }
      return;
    }
#pragma unroll
    for (int part = 0; part < HALVES; ++part) {
      const bool holds = rows.holds(wgmma_row(part));
      if constexpr (WHOLE_GROUPS > 0) {
        const int on = threadIdx.x % 4 * 6;  // From this thread's pair to its group.
#pragma unroll
        for (int group = 0; group < WHOLE_GROUPS; group += 4) {
          const Vector<u32, 4> eight = gather_group<Half>(pair_of(part, group));
          if (holds && (WHOLE || channel + on + 8 * group < OUT_CHANNELS)) {
            T* to = conv.output() + sites[part].output + on + 8 * group;
            *reinterpret_cast<Vector<u32, 4>*>(opaque_global(to)) = eight;
          }
        }
      }
      if (!holds) continue;
#pragma unroll
      for (int group = WHOLE_GROUPS; group < BLOCK_N / 8; ++group) {
        write_channels<2, WHOLE>(conv, channels_on(conv, sites[part], 8 * group), channel + 8 * group,
                                 pair_of(part, group));
      }
    }
  }
};
