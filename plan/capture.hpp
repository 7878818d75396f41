// KSTAMP_CAPTURE: the problems that a process plans, as a workload file to warm.
#pragma once

#include "plan/access.hpp"

namespace kstamp::detail {

bool is_capturing();
/// Appends a row unless the file has it.
void capture_row(const RuntimeState& runtime, const std::string& row);

/// Appends the problem's row unless the file has it. Does nothing where the variable is unset, or for a
/// problem that has no plan; a file that cannot be written is a warning.
void capture(const RuntimeState& runtime, const Problem& problem, const Preference& preference);

}  // namespace kstamp::detail
