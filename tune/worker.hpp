// The worker process: it checks and times what its parent sends, or compiles it.
#pragma once

#include <functional>
#include <span>

#include "tune/task.hpp"

namespace kstamp::tuning {

using OpenDevice = std::function<std::shared_ptr<jit::Device>(int gpu_ordinal)>;

/// Serves the parent on standard input, which is a socket, until the parent is done or a candidate faults.
/// Returns the process's exit status. If the parent dies, this ends the process, whatever a kernel is doing.
int serve(std::span<const JobKind> kinds, const OpenDevice& open_device);

}  // namespace kstamp::tuning
