// A name for a row that has none.
#pragma once

#include <string>

#include "kstamp/problem.hpp"

namespace kstamp::cli {

/// As `conv f16 NHWC n64 3->64 224x224 k7x7 s2 p3 +bias+relu`. Most fields are left out at their defaults.
std::string shape_name(const Problem& problem);

}  // namespace kstamp::cli
