// The strategies of reductions, softmax and norms.
#pragma once

#include <memory>

#include "ops/reduce/geometry.hpp"
#include "plan/strategy.hpp"

namespace kstamp::detail::reduce {

/// They refer to the geometry and the target.
std::vector<std::unique_ptr<Strategy>> all_strategies(const Geometry& geometry, const Target& target);

}  // namespace kstamp::detail::reduce
