// A cubin's kernel on a GPU.
#pragma once

#include "jit/device.hpp"

namespace kstamp::jit {

/// Loads the spec's entry of `binary` for the GPU `device`, which is a `target`. The calling thread has a
/// context.
std::shared_ptr<const Kernel> load_on_gpu(std::shared_ptr<const Binary> binary, const KernelSpec& spec,
                                          std::uint32_t shared_bytes, int device, const Target& target);

}  // namespace kstamp::jit
