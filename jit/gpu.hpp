// A real GPU, through the Driver API.
#pragma once

#include <memory>
#include <vector>

#include "jit/cuda_version.hpp"
#include "jit/device.hpp"

namespace kstamp::jit {

/// The GPU of the calling thread's context, or GPU 0 where it has none. Throws `no_device`, naming what is
/// missing.
std::shared_ptr<Device> current_gpu();
/// For a thread that has no context yet.
std::shared_ptr<Device> gpu_at(int ordinal);

/// The newest CUDA version that the driver supports. Throws `no_device` if there is no driver.
CudaVersion driver_version();

/// What a compiler must do for `target`. If that was read from one of this machine's GPUs, and not named,
/// this machine's driver must load the kernels.
CompilerNeeds compiler_needs(const Target& target);

/// Every visible GPU, without making a context. Throws `no_device` if there is none.
std::vector<Target> visible_gpus();

}  // namespace kstamp::jit
