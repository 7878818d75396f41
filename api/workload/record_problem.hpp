// The `problem` of a tuning record, which a person may have written.
#pragma once

#include <string>

#include "plan/op.hpp"

namespace kstamp::detail {

/// The problem's key, from any spelling that a workload row may have. Throws `Error` for
/// what is no problem.
ProblemKey read_record_problem(const std::string& problem);

}  // namespace kstamp::detail
