// A built-in op's problem on both sides of the tuner's seam.
#pragma once

#include "plan/access.hpp"
#include "tune/task.hpp"

namespace kstamp::detail {

inline constexpr std::string_view op_job = "op";

/// The default, the recorded choice if it differs, then `tuning_choices` by their estimates. A problem with
/// no output has no candidate. Throws what `select` would.
tuning::Task op_task(const RuntimeState& runtime, const Problem& problem, const TuneOptions& options);

std::unique_ptr<tuning::Bench> op_bench(const tuning::WorkerContext& context, Problem problem);

}  // namespace kstamp::detail
