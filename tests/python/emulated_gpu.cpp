// python/extension/gpu.hpp for tests: kernels run on the emulator, and take tensors in the host's memory.
// With KSTAMP_DRIVER set they go to that driver, so the mock one shows what a call costs the host.
#include <cstdlib>

#include "plan/access.hpp"
#include "python/extension/gpu.hpp"
#include "tests/harness/emulator.hpp"

namespace kstamp::python {

RuntimeOnGpu open_on_gpu(const RuntimeOptions& options, std::optional<int> /*gpu*/) {
  if (options.target) return {Runtime(options), std::nullopt};
  if (std::getenv("KSTAMP_DRIVER") != nullptr) return {Runtime(options), 0};
  RuntimeOptions emulated = options;
  emulated.target = Target::named("h100");
  const Runtime runtime(emulated);
  detail::Access::state(runtime).device = emulator::make_device(runtime.target());
  return {runtime, 0};
}

GpuScope::GpuScope(std::optional<int> /*gpu*/) {}

const char* device_name() { return "cpu"; }

bool kernels_can_read(DLDeviceType type) { return type == kDLCPU; }

}  // namespace kstamp::python
