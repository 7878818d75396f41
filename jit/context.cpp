#include "jit/context.hpp"

#include <map>
#include <memory>
#include <mutex>

#include "base/text.hpp"

namespace kstamp::jit {
namespace {

/// Retained once and for good, as the CUDA runtime does.
cu::Handle primary_context(int gpu) {
  static std::mutex mutex;
  static auto& contexts = *new std::map<int, cu::Handle>;
  const std::lock_guard lock(mutex);
  cu::Handle& context = contexts[gpu];
  if (context == nullptr) KSTAMP_CU(cuDevicePrimaryCtxRetain, &context, gpu);
  return context;
}

bool is_legacy_stream(Stream stream) { return reinterpret_cast<std::uintptr_t>(stream) <= 1; }

}  // namespace

cu::Handle context_on(int gpu) {
  int current = -1;
  if (cu::driver().cuCtxGetDevice(&current) != cu::success || current != gpu) return primary_context(gpu);
  cu::Handle context = nullptr;
  KSTAMP_CU(cuCtxGetCurrent, &context);
  return context;
}

cu::Handle context_of(Stream stream) {
  const cu::Driver& api = cu::driver();
  cu::Handle context = nullptr;
  cu::Result result = api.cuStreamGetCtx(stream, &context);
  // CUDA 12 drivers answer for the stream of a green context only through the newer call.
  if (result == cu::not_supported && api.cuStreamGetCtx_v2 != nullptr) {
    cu::Handle green_context = nullptr;
    result = api.cuStreamGetCtx_v2(stream, &context, &green_context);
  }
  cu::check(result, "cuStreamGetCtx");
  return context;
}

ContextScope::ContextScope(cu::Handle context) {
  cu::Handle current = nullptr;
  KSTAMP_CU(cuCtxGetCurrent, &current);
  if (current == context) return;
  KSTAMP_CU(cuCtxSetCurrent, context);
  displaced_ = current;
}

ContextScope::~ContextScope() {
  if (displaced_) cu::driver().cuCtxSetCurrent(*displaced_);
}

int gpu_of(Stream stream) {
  // cuStreamGetDevice would be one call, but some drivers let it invalidate a graph capture.
  const cu::Driver& api = cu::driver();
  std::optional<ContextScope> scope;
  if (!is_default_stream(stream)) scope.emplace(context_of(stream));
  int gpu = 0;
  cu::check(api.cuCtxGetDevice(&gpu), "cuCtxGetDevice");
  return gpu;
}

bool is_capturing(Stream stream) {
  // The legacy stream cannot be captured, and asking is an error while a blocking stream is.
  if (is_legacy_stream(stream)) return false;
  cu::CaptureStatus status = cu::not_capturing;
  KSTAMP_CU(cuStreamIsCapturing, stream, &status);
  return status != cu::not_capturing;
}

void wait_for_stream(Stream consumer, Stream producer) {
  if (consumer == producer || (is_legacy_stream(consumer) && is_legacy_stream(producer))) return;
  if (!is_capturing(producer)) {
    if (is_capturing(consumer)) return;
  } else if (is_legacy_stream(consumer)) {
    fail(
        ErrorKind::invalid_problem,
        "the tensors' stream is being captured into a graph, which the default stream cannot join. Launch on "
        "the captured stream.");
  }
  const cu::Driver& api = cu::driver();
  std::unique_ptr<void, cu::Result (*)(cu::Handle)> event(nullptr, api.cuEventDestroy_v2);
  {
    // An event can be recorded only on a stream of its own context.
    const ContextScope scope(context_of(producer));
    cu::Handle made = nullptr;
    KSTAMP_CU(cuEventCreate, &made, cu::event_without_timing);
    event.reset(made);
    KSTAMP_CU(cuEventRecord, made, producer);
  }
  KSTAMP_CU(cuStreamWaitEvent, consumer, event.get(), 0);
}

}  // namespace kstamp::jit
