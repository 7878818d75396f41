// Which taps of a strided filter meet which input positions. templates/conv_gradient/tap_phases.cuh is the
// kernels' side.
#pragma once

#include "ops/conv/geometry.hpp"

namespace kstamp::detail::conv {

/// Along one axis, output `o` reads position `o * stride + tap * dilation - padding`. So the taps that meet
/// one position, a phase, lie `tap_step` apart, and the outputs that read it through them `reader_step`
/// apart.
struct TapPhases {
  TapPhases(const Geometry& geometry, std::size_t axis);

  i64 tap_step;
  i64 reader_step;
  i64 count;      ///< The number of phases that have a tap.
  i64 most_taps;  ///< The most taps of a phase. The others have one less.
};

/// The constants of a data gradient's own templates: those of `reversed(geometry)`, and `ALONG_D/H/W`.
std::vector<jit::Constant> phase_constants(const Geometry& geometry);

}  // namespace kstamp::detail::conv
