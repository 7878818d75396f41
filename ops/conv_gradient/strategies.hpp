// The kernel families of a convolution's gradients. Each refers to the geometry and the target that it is
// given. That geometry is the forward problem's, with each gradient in the place of the tensor that it is
// for; the data gradient's epilogue and `output_dtype` apply to its result, which is `input`.
#pragma once

#include "ops/conv/strategies.hpp"

namespace kstamp::detail::conv {

void add_data_direct(Strategies& strategies, const Geometry& geometry, const Target& target);
void add_data_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target);
void add_subpixel_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target);
void add_weight_planar(Strategies& strategies, const Geometry& geometry, const Target& target);
void add_weight_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target);

/// The least bytes that the largest call of the data gradient moves.
double data_gradient_bytes(const Geometry& geometry);

void add_weight_depthwise(Strategies& strategies, const Geometry& geometry, const Target& target);
void add_weight_grouped(Strategies& strategies, const Geometry& geometry, const Target& target);
/// gemm_packed_mma, gemm_mma and direct_tiled.
void add_weight_gemm(Strategies& strategies, const Geometry& geometry, const Target& target);

/// Every family, the most promising first.
Strategies data_gradient_strategies(const Geometry& geometry, const Target& target);
Strategies weight_gradient_strategies(const Geometry& geometry, const Target& target);

}  // namespace kstamp::detail::conv
