// From a convolution's descriptor to its checked geometry and signature.
#pragma once

#include "ops/conv/geometry.hpp"
#include "plan/fields.hpp"
#include "plan/strategy.hpp"

namespace kstamp::detail::conv {

/// Kernels count channels and coordinates in 32 bits, and run a tile or so past the last.
inline constexpr i64 max_extent = max_int32 - (i64{1} << 20);

/// What is computed. A gradient's `Geometry` is its forward problem's, with each gradient in the place of the
/// tensor that it is for. Pooling slides the same window as a depthwise convolution, and has no weight.
enum class Pass { forward, data_gradient, weight_gradient, pooling };

/// The fields that every pass has, up to the epilogue.
void list_shape_fields(Fields& fields, ConvDescriptor& descriptor);

/// Checks the descriptor, and writes every per-axis list out in full.
ConvDescriptor normalised(ConvDescriptor descriptor);

/// For a normalised descriptor. Fills `signature` in too.
Geometry make_geometry(const ConvDescriptor& descriptor, Pass pass, Signature& signature);

/// For `Op::at_round_sizes`.
std::vector<ConvDescriptor> at_round_batches(const ConvDescriptor& descriptor, Rounding rounding);

/// `Op::derive`. Throws if the filter is larger than the padded input.
void derive_output(const Geometry& geometry, Sizes& sizes);

/// Refuses a call of a dynamic plan whose input has a spatial extent of 0.
void check_extents(const Geometry& geometry, const Call& call);

}  // namespace kstamp::detail::conv
