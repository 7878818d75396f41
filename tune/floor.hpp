// The least time that a problem can take.
#pragma once

#include "plan/op.hpp"

namespace kstamp::detail {

/// The larger of the times for its least memory traffic and for its arithmetic. 0 for an unknown GPU model.
double floor_microseconds(const Op& op, const Target& target, Math math);

}  // namespace kstamp::detail
