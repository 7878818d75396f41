// Corrects a fault in the way that ptxas 12.0 to 13.0 schedules for Hopper.
//
// `wanted ? a * b + c : 0` in 64 bits can become a CS2R that zeroes two registers, and a predicated IMAD.WIDE
// that overwrites them. A reader then waits for the product alone. The zeros take longer, so where the
// predicate is false it gets what the registers held before. No source can rule the pair out, and a longer
// stall changes nothing but the time. tests/jit/short_stall.cu is a kernel that needs it.
#pragma once

#include <string>
#include <string_view>

namespace kstamp::jit {

/// Makes each such CS2R wait for its own result, and returns how many did not. Other architectures' code is
/// left alone.
int lengthen_short_stalls(std::string& cubin, std::string_view architecture);

}  // namespace kstamp::jit
