// What the convolutions' mainloops of gemm/wgmma_pipeline.cuh have in common. Unless one says otherwise,
// output pixels are the rows, output channels the columns, and taps times input channels the reduction.
//
// Constants: BLOCKS_PER_SM, and those of gemm/wgmma_pipeline.cuh and conv/warpgroup_output.cuh.
#pragma once

#include "conv/warpgroup_output.cuh"
#include "gemm/wgmma_operands.cuh"

struct ConvMainloop : MainloopDefaults {
  using Problem = Conv;
  using Maps = ::Maps;
  using Output = WarpgroupOutput<>;
  static constexpr int COLUMN_TILES = ceil_div(OUT_CHANNELS, BLOCK_N);

  static __device__ __forceinline__ void prefetch(const Maps& maps) {
    tma_prefetch_map(maps.input);
    tma_prefetch_map(maps.weight);
    if constexpr (STAGED_OUTPUT) tma_prefetch_map(maps.output);
    if constexpr (HAS_STAGED_OPERAND) tma_prefetch_map(maps.operand);
  }
};
