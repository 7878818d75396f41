// Converts between a `Runtime` and the contexts of the tuner's two processes.
#pragma once

#include "plan/access.hpp"
#include "tune/sweep.hpp"

namespace kstamp::detail {

/// A runtime for a named target tunes on GPU 0, which must be that model.
inline tuning::SweepContext sweep_context(const Runtime& runtime) {
  const RuntimeState& state = Access::state(runtime);
  return {state.target, state.device ? state.device->ordinal() : 0, *state.store, *state.records};
}

/// For a bench, in the worker. It has no records.
inline Runtime runtime_of(const tuning::WorkerContext& context) {
  return Access::runtime(std::make_shared<RuntimeState>(
      RuntimeState{context.device->target(), context.store, context.device, nullptr}));
}

}  // namespace kstamp::detail
