#include "python/extension/gpu.hpp"

#include "base/text.hpp"

namespace kstamp::python {

RuntimeOnGpu open_on_gpu(const RuntimeOptions& options, std::optional<int> gpu) {
  if (options.target) return {Runtime(options), std::nullopt};
  if (gpu) {
    int count = 0;
    KSTAMP_CU(cuDeviceGetCount, &count);
    if (*gpu < 0 || *gpu >= count)
      fail(ErrorKind::no_device, "there is no GPU {}: the driver sees {}", *gpu, count);
  }
  const GpuScope scope(gpu);
  const Runtime runtime(options);
  int current = 0;
  KSTAMP_CU(cuCtxGetDevice, &current);
  return {runtime, current};
}

GpuScope::GpuScope(std::optional<int> gpu) {
  if (gpu) scope_.emplace(jit::context_on(*gpu));
}

const char* device_name() { return "cuda"; }

bool kernels_can_read(DLDeviceType type) { return type == kDLCUDA || type == kDLCUDAManaged; }

}  // namespace kstamp::python
