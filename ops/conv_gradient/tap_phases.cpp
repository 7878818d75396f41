#include "ops/conv_gradient/tap_phases.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/text.hpp"

namespace kstamp::detail::conv {
namespace {

/// By Euclid's algorithm. The two have no common divisor.
i64 inverse(i64 value, i64 modulus) {
  i64 factor = 1;
  i64 next_factor = 0;
  for (i64 next = modulus; next != 0;) {
    factor = std::exchange(next_factor, factor - value / next * next_factor);
    value = std::exchange(next, value % next);
  }
  return (factor % modulus + modulus) % modulus;
}

}  // namespace

TapPhases::TapPhases(const Geometry& g, std::size_t axis)
    : tap_step(g.stride[axis] / std::gcd(g.stride[axis], g.dilation[axis])),
      reader_step(g.dilation[axis] / (g.stride[axis] / tap_step)),
      count(std::min(g.kernel[axis], tap_step)),
      most_taps(ceil_div(g.kernel[axis], tap_step)) {}

std::vector<jit::Constant> phase_constants(const Geometry& g) {
  std::vector<jit::Constant> all = reversed(g).constants();
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const TapPhases phases(g, axis);
    all.push_back({text("ALONG_{}", "DHW"[axis]),
                   jit::TypeName{text("TapPhases<{}, {}, {}, {}, {}, {}>", g.kernel[axis], g.stride[axis],
                                      g.padding[axis], g.dilation[axis], phases.tap_step,
                                      inverse(phases.reader_step, phases.tap_step))}});
  }
  return all;
}

}  // namespace kstamp::detail::conv
