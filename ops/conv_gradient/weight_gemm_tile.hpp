// One tile of templates/conv_gradient/weight_gemm.cu: how it reads its operands, and what it takes of an SM.
#pragma once

#include "ops/conv/geometry.hpp"

namespace kstamp::detail::conv {

/// As `Panel` and `PanelLoader` of templates/conv_gradient/weight_panels.cuh.
struct WeightPanel {
  bool along = false;
  bool async = false;
  i64 width = 1, lanes = 1;
  i64 bytes = 0;                           ///< The panel's bytes in a stage.
  i64 passes = 1, accesses = 1, runs = 1;  ///< A thread's; the last two count one pass.
};

/// Whether a channel's pixels lie closer together than a pixel's channels.
bool has_pixels_inside(const Operand& operand);

struct WeightGemmTile {
  /// The sizes must be ones that the strategy has accepted.
  WeightGemmTile(const Geometry& geometry, const Target& target, bool on_tensor_cores, i64 groups, i64 rows,
                 i64 columns, i64 pixels, i64 warp_count);

  i64 stage_bytes() const { return output.bytes + input.bytes; }
  // The rest needs `warps_n > 0`.
  i64 warp_m() const { return block_m * warps_n / warps; }
  i64 warp_n() const { return block_n / warps_n; }
  /// An estimate of what a thread needs so as not to spill.
  i64 registers() const;
  /// Cycles for which one step keeps an SM busy.
  double step_cycles(const Target& target) const;

  const Geometry& g;
  bool mma;
  i64 block_groups, block_m, block_n, block_k, warps;
  i64 warps_n = 0;  ///< The width of the grid of warps with the squarest shares; 0 if none is legal.
  i64 chunk = 1;
  WeightPanel output, input;
};

}  // namespace kstamp::detail::conv
