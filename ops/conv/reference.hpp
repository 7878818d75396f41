// The launch of a convolution's reference kernels.
#pragma once

#include "ops/conv/geometry.hpp"

namespace kstamp::detail::conv {

/// The kernel takes `ConvParams` and `ConvReference`, and loops over a call's `work_items`. The launch refers
/// to `geometry`.
Launch reference_launch(jit::KernelSpec kernel, const Geometry& geometry, Layout layout, Math math,
                        std::function<i64(const ConvParams&)> work_items);

/// The launch of templates/conv/reference.cu. It refers to `geometry`, which with `transposed` is that of
/// `Pass::transposed`.
Launch forward_reference(const ConvDescriptor& descriptor, const Geometry& geometry,
                         const PrecisionGuarantee& precision, bool transposed);

}  // namespace kstamp::detail::conv
