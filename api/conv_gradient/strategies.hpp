// The kernel families of a convolution's gradients. Each refers to the geometry and the target that it is
// given. That geometry is the forward problem's, with each gradient in the place of the tensor that it is
// for; the data gradient's `bias` is its epilogue.
#pragma once

#include "api/conv/strategies.hpp"

namespace kstamp::detail::conv {

/// Every family, the most promising first.
Strategies data_gradient_strategies(const Geometry& geometry, const Target& target);
Strategies weight_gradient_strategies(const Geometry& geometry, const Target& target);

}  // namespace kstamp::detail::conv
