// Finding an NVRTC that suits the driver and the GPU.
#pragma once

#include <string>
#include <vector>

#include "jit/nvrtc_file.hpp"

namespace kstamp::jit {

/// The first that meets `needs`. It is looked for in `KSTAMP_NVRTC` (a file or a folder) alone if that is
/// set. Else in: the libraries that the program has loaded, `KSTAMP_NVRTC_PATH`, the preferred folders,
/// `LD_LIBRARY_PATH`, `CUDA_HOME`, `CUDA_PATH`, /usr/local/cuda, the system's libraries, the copy that
/// scripts/setup unpacks, and /usr/local/cuda-*.
///
/// Where `needs` names no driver, the kernels may be for another machine. One whose kernels this machine's
/// driver loads is then preferred, so that warming here makes what a process here looks for.
NvrtcFile find_nvrtc(const CompilerNeeds& needs = {});

/// Names the folders of NVIDIA's wheels, which only Python knows. Call it before any thread searches.
void prefer_nvrtc_in(std::vector<std::string> folders);

/// Says that kstamp is about to load this file, and that the program has not. It keeps its place in the
/// search, so that what one target needed does not change the compiler of the next.
void note_own_load(const std::string& path);

}  // namespace kstamp::jit
