// Telling NVRTC's builds apart without loading them: loading takes longer than a warm start may.
#pragma once

#include <cstdint>
#include <string>

#include "jit/cuda_version.hpp"

namespace kstamp::jit {

struct NvrtcFile {
  std::string path{};       ///< Empty where there is none.
  std::uint64_t build = 0;  ///< The same for every copy of one build, wherever it lies.
  CudaVersion version{};    ///< As far as file names tell it.
  std::string why_none{};   ///< Where it was looked for, and what to do.

  explicit operator bool() const { return !path.empty(); }
};

/// False for what is no 64-bit shared library.
NvrtcFile identify_nvrtc(const std::string& path);

}  // namespace kstamp::jit
