// What the two strategies that stamp the loop nest share: the host's side of templates/pointwise/nest.cuh.
#pragma once

#include <span>

#include "ops/pointwise/nest.hpp"

namespace kstamp::detail::pointwise {

/// The neighbours along the innermost axis that a thread should compute together.
int natural_vector(const Nest& nest);

/// `PerAxis<...>` of templates/pointwise/vocabulary.cuh.
jit::TypeName per_axis_type(std::span<const i64> values);

/// The constants of nest.cuh, but for VECTOR. `load_axes` has the axis along which each tensor is accessed.
std::vector<jit::Constant> nest_constants(const Nest& nest, std::span<const std::size_t> load_axes);

PointwiseParams nest_params(const Nest& nest, const Call& call);

}  // namespace kstamp::detail::pointwise
