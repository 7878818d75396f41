// The `problem` of a tuning record, which a person may have written.
#pragma once

#include <string>

namespace kstamp::detail {

/// The problem as the tuner writes it, from any spelling that a workload row may have. Throws `Error` for
/// what is no problem.
std::string normalised_record_problem(const std::string& problem);

}  // namespace kstamp::detail
