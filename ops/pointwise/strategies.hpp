// The strategies of the pointwise op. Each refers to its nest and its target.
#pragma once

#include <memory>

#include "ops/pointwise/nest.hpp"
#include "plan/strategy.hpp"

namespace kstamp::detail::pointwise {

std::unique_ptr<Strategy> make_direct(const Nest& nest, const Target& target);
std::unique_ptr<Strategy> make_transpose(const Nest& nest, const Target& target);
std::unique_ptr<Strategy> make_general(const Nest& nest, const Target& target);

}  // namespace kstamp::detail::pointwise
