#include "api/conv_gradient/strategies.hpp"

namespace kstamp::detail::conv {

Strategies data_gradient_strategies(const Geometry& geometry, const Target& target) {
  Strategies strategies;
  return strategies;
}

Strategies weight_gradient_strategies(const Geometry& geometry, const Target& target) {
  Strategies strategies;
  return strategies;
}

}  // namespace kstamp::detail::conv
