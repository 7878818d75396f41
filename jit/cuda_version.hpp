// Which NVRTC release goes with which driver and GPU.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kstamp::jit {

/// Before it, NVRTC has no C++20.
inline constexpr int oldest_cuda_major = 12;

/// Of NVRTC, or the newest that a driver supports.
struct CudaVersion {
  int major = 0;  ///< 0 where it is unknown.
  std::optional<int> minor{};

  /// Reads the start of `12`, `12.4` or `12.4.127`.
  static CudaVersion parse(std::string_view digits);
  /// From `cuDriverGetVersion`'s 12040.
  static CudaVersion of_driver(int number) { return {number / 1000, number % 1000 / 10}; }
  /// Of the NVRTC that made a cache entry with these notes.
  static CudaVersion of_entry(std::string_view notes);

  std::string str() const;
};

/// What the kernels are for. A member that is left out asks for nothing.
struct CompilerNeeds {
  int compute_capability = 0;
  CudaVersion driver{};
};

/// 90 for `sm_90a`.
int compute_capability_of(std::string_view architecture);

/// A driver loads the cubins of any NVRTC up to the last of its own major version.
inline bool can_load(const CudaVersion& driver, const CudaVersion& nvrtc) {
  return driver.major == 0 || nvrtc.major <= driver.major;
}

/// Why that NVRTC will not do, and what to install, to follow "PATH is NVRTC 13.0, ". Empty if it will, or if
/// too little is known to tell.
std::string why_unfit(const CudaVersion& nvrtc, const CompilerNeeds& needs);

/// How to get an NVRTC of that major version, as a sentence with no full stop.
std::string how_to_install_nvrtc(int major);

}  // namespace kstamp::jit
