// CUDA contexts and streams: which GPU they belong to, and switching between them.
#pragma once

#include <optional>

#include "jit/driver.hpp"

namespace kstamp::jit {

/// The calling thread's context if that is on `gpu`, else the GPU's primary context.
cu::Handle context_on(int gpu);
cu::Handle context_of(Stream stream);

/// Makes a context current while it lives, and then the one that was current before.
class ContextScope {
 public:
  explicit ContextScope(cu::Handle context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  std::optional<cu::Handle> displaced_;
};

/// Whether the handle is null, `CU_STREAM_LEGACY` or `CU_STREAM_PER_THREAD`, which mean a stream of whichever
/// context is current.
inline bool is_default_stream(Stream stream) { return reinterpret_cast<std::uintptr_t>(stream) <= 2; }

/// The GPU that would run a launch on `stream` from the calling thread. It is safe in graph capture.
int gpu_of(Stream stream);

bool is_capturing(Stream stream);

/// Makes later work on `consumer` wait for all that is queued on `producer`, without blocking the host. If
/// `producer` is being captured, `consumer` joins the capture. If only `consumer` is, this does nothing,
/// since a graph cannot depend on work outside it.
void wait_for_stream(Stream consumer, Stream producer);

}  // namespace kstamp::jit
