// Where the extension's kernels run. The tests link another definition of this, which runs them on the CPU.
#pragma once

#include <dlpack/dlpack.h>

#include <optional>

#include "jit/context.hpp"
#include "kstamp/runtime.hpp"

namespace kstamp::python {

/// A runtime, and the ordinal of its GPU: none for a named target.
struct RuntimeOnGpu {
  Runtime runtime;
  std::optional<int> gpu;
};

/// With no target and no `gpu`, takes that of the calling thread's context.
RuntimeOnGpu open_on_gpu(const RuntimeOptions& options, std::optional<int> gpu);

/// PyTorch's name for the kind of device whose memory kernels can read.
const char* device_name();
bool kernels_can_read(DLDeviceType type);

/// Makes a GPU current while it lives. A context of that GPU that is current already stays so.
class GpuScope {
 public:
  explicit GpuScope(std::optional<int> gpu);

 private:
  std::optional<jit::ContextScope> scope_;
};

}  // namespace kstamp::python
