// The worker behind `kstamp tune-worker`.
#pragma once

#include "tune/worker.hpp"

namespace kstamp::detail {

/// Every kind of job that the library tunes.
std::span<const tuning::JobKind> job_kinds();

/// Serves those on a GPU, and returns the exit status.
int run_tuning_worker();

}  // namespace kstamp::detail
