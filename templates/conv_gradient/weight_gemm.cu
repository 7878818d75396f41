// A weight gradient as an implicit GEMM: output channels are the rows, taps times input channels the columns,
// and the output's pixels the reduction.
//
// A block computes BLOCK_M rows by BLOCK_N columns over its part of the pixels, BLOCK_K of them at a step,
// through a ring of STAGES. Its WARPS warps form a grid that is WARPS_N wide, and multiply on tensor cores if
// MMA. Where groups are narrow, BLOCK_GROUPS of them share tiles, so that whole sectors are read; the sums
// that join two groups are dropped.
//
// Constants: those above, BLOCKS_PER_SM, SHARED_BYTES, and those of the headers below.
#include <conv/vocabulary.cuh>

#include "common/ring.cuh"
#include "conv_gradient/weight_products.cuh"

using Products = Choose<MMA, TensorProducts<T>, CoreProducts>;

constexpr u32 ROW_TILES = ceil_div(OutputPanel::ALL_ROWS, BLOCK_M);
constexpr u32 COLUMN_TILES = ceil_div(InputPanel::ALL_ROWS, BLOCK_N);

static_assert(STAGES >= 2 && STAGES * STAGE_BYTES <= SHARED_BYTES);
static_assert(TILES == GROUPS / BLOCK_GROUPS * ROW_TILES * COLUMN_TILES);

// The row and the column are the warp's first.
__device__ __forceinline__ void store(const Products& products, const Part& part, int span, u32 first_row,
                                      u32 first_column) {
  constexpr int WIDTH = common_divisor(Products::JOINED, common_divisor(GROUP_IN, CHUNK));
#pragma unroll
  for (int j = 0; j < Products::COLUMNS; j += WIDTH) {
    const u32 column = first_column + Products::column(j);
    if (InputPanel::ALL_ROWS % BLOCK_N != 0 && column >= InputPanel::ALL_ROWS) continue;
    const u32 channel = InputPanel::channel(column);
#pragma unroll
    for (int i = 0; i < Products::ROWS; ++i) {
      const u32 row = first_row + Products::row(i);
      if (BLOCK_GROUPS > 1 ? row / GROUP_OUT != channel / GROUP_IN
                           : SPAN_OUT % BLOCK_M != 0 && row >= SPAN_OUT)
        continue;
      Vector<Acc, WIDTH> acc;
#pragma unroll
      for (int k = 0; k < WIDTH; ++k) acc.at[k] = products.get(i, j + k);
      part.store(span * SPAN_OUT + row, InputPanel::tap(column),
                 BLOCK_GROUPS > 1 ? channel % GROUP_IN : channel, acc);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_weight_gemm(const __grid_constant__ ConvParams params, Acc* parts, i64 steps_each, u32 longer) {
  const Conv conv{params};
  const Part part(conv, parts, steps_each, longer);
  const int span = part.tile / COLUMN_TILES / ROW_TILES;
  const u32 first_row = part.tile / COLUMN_TILES % ROW_TILES * BLOCK_M;
  const u32 first_column = part.tile % COLUMN_TILES * BLOCK_N;
  PanelLoader<false> output(conv, part, span, first_row);
  PanelLoader<true> input(conv, part, span, first_column);
  u8* const stages = dynamic_shared();
  // Steps past the part's last copy zeros, so that no branch parts the copies from the products.
  const auto fetch = [&](u8* stage, bool exists) {
    const int batch = exists ? params.batch : 0;
    output.fetch(stage, batch);
    input.fetch(stage, batch);
    if constexpr (HAS_ASYNC_COPY) copy_async_commit();
  };
  const auto land = [&](u8* stage) {
    output.land(stage);
    input.land(stage);
  };
  wait_for_prior_kernel();

#pragma unroll 1
  for (int step = 0; step < STAGES - 1; ++step) {
    fetch(stages + step * STAGE_BYTES, step < part.count);
    land(stages + step * STAGE_BYTES);
  }
  Products products;
  Ring<STAGES> ring;
  u32 spent = STAGES - 1;
#pragma unroll 1
  for (i64 left = part.count; left > 0; --left) {
    if constexpr (HAS_ASYNC_COPY) copy_async_wait<STAGES - 2>();
    __syncthreads();
    u8* const free_stage = stages + spent * STAGE_BYTES;
    products.add(stages + ring.stage * STAGE_BYTES, [&] { fetch(free_stage, left >= STAGES); });
    land(free_stage);
    spent = ring.stage;
    ring.advance();
  }
  products.finish();
  if constexpr (HAS_ASYNC_COPY) copy_async_wait<0>();
  release_next_kernel();
  store(products, part, span, first_row + warp_row(), first_column + warp_column());
}
