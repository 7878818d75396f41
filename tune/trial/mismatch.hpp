// How a check reports wrong values, whether a reference kernel or the user gave the right ones.
#pragma once

#include <string>

#include "base/text.hpp"

namespace kstamp::detail {

/// The first wrong element of an output, and how many there are.
struct Mismatch {
  std::string place{};
  double given = 0;
  double expected = 0;
  double slack = 0;
  std::uint64_t wrong = 0;
  std::uint64_t elements = 0;

  std::string message() const {
    return text("{} is {}, but should be {} within {:.3g}; {} of {} elements are wrong", place, given,
                expected, slack, wrong, elements);
  }
};

}  // namespace kstamp::detail
