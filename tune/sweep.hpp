// A whole sweep: compiles ahead on all cores, has a worker check and time, and records the winners.
#pragma once

#include <span>
#include <vector>

#include "plan/records.hpp"
#include "tune/task.hpp"

namespace kstamp::tuning {

/// What a sweep needs of a runtime. It has no device, so the parent cannot launch anything.
struct SweepContext {
  const Target& target;
  int gpu_ordinal;  ///< For options that list no GPUs.
  jit::KernelStore& store;
  Records& records;
};

/// One result for each task; tasks with equal keys are tuned once. `options.strategy` and `options.sweep` are
/// for whoever makes the tasks. Throws where no problem can be tuned: no worker, no GPU, no compiler.
/// tune/contexts.hpp has `sweep_context(runtime)`.
std::vector<TuneResult> sweep(const SweepContext& context, std::span<const Task> tasks,
                              const TuneOptions& options);

}  // namespace kstamp::tuning
