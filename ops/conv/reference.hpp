// The launch of a convolution's reference kernels.
#pragma once

#include "ops/conv/geometry.hpp"

namespace kstamp::detail::conv {

/// The kernel takes `ConvParams` and `ConvReference`, and loops over a call's `work_items`. The launch refers
/// to `geometry`.
Launch reference_launch(jit::KernelSpec kernel, const Geometry& geometry, Layout layout, Math math,
                        std::function<i64(const ConvParams&)> work_items);

}  // namespace kstamp::detail::conv
