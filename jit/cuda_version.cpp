#include "jit/cuda_version.hpp"

#include <charconv>

#include "base/text.hpp"

namespace kstamp::jit {
namespace {

/// The first NVRTC that compiles for an architecture.
CudaVersion first_release_for(int compute_capability) {
  switch (compute_capability) {
  case 100:
  case 101:
  case 120: return {12, 8};
  case 103:
  case 121: return {12, 9};
  case 88: return {13, 0};
  default: return {compute_capability < 100 ? oldest_cuda_major : 13, 0};
  }
}

bool was_dropped_by_cuda_13(int compute_capability) {
  return compute_capability < 75 || compute_capability == 101;
}

}  // namespace

CudaVersion CudaVersion::parse(std::string_view digits) {
  CudaVersion version;
  const char* dot = std::from_chars(digits.begin(), digits.end(), version.major).ptr;
  int minor = 0;
  if (dot != digits.end() && *dot == '.' && std::from_chars(dot + 1, digits.end(), minor).ec == std::errc())
    version.minor = minor;
  return version;
}

CudaVersion CudaVersion::of_entry(std::string_view notes) {
  constexpr std::string_view label = "nvrtc=";
  return notes.starts_with(label) ? parse(notes.substr(label.size())) : CudaVersion{};
}

std::string CudaVersion::str() const { return minor ? text("{}.{}", major, *minor) : std::to_string(major); }

int compute_capability_of(std::string_view architecture) {
  int capability = 0;
  std::from_chars(architecture.begin() + (architecture.find('_') + 1), architecture.end(), capability);
  return capability;
}

std::string why_unfit(const CudaVersion& nvrtc, const CompilerNeeds& needs) {
  if (!can_load(needs.driver, nvrtc)) {
    if (needs.driver.major < oldest_cuda_major) {
      return text(
          "whose kernels this driver cannot load, since it supports CUDA {}. Update the driver to one for "
          "CUDA {}",
          needs.driver.str(), nvrtc.major);
    }
    return text(
        "whose kernels this driver cannot load, since it supports CUDA {}. {}, or update the driver to one "
        "for CUDA {}",
        needs.driver.str(), how_to_install_nvrtc(needs.driver.major), nvrtc.major);
  }
  if (nvrtc.major == 0 || needs.compute_capability == 0) return {};
  if (nvrtc.major >= 13 && was_dropped_by_cuda_13(needs.compute_capability))
    return text("which no longer compiles for sm_{}. {}", needs.compute_capability, how_to_install_nvrtc(12));
  const CudaVersion first = first_release_for(needs.compute_capability);
  if (nvrtc.major > first.major ||
      (nvrtc.major == first.major && (!nvrtc.minor || nvrtc.minor >= first.minor)))
    return {};
  return text("but sm_{} needs {} or later. {}", needs.compute_capability, first.str(),
              how_to_install_nvrtc(first.major));
}

std::string how_to_install_nvrtc(int major) {
  if (major < oldest_cuda_major)
    return text("Update the driver to one for CUDA {} or later, and install that release's NVRTC",
                oldest_cuda_major);
  const std::string wheel = major == 12 ? "nvidia-cuda-nvrtc-cu12" : text("'nvidia-cuda-nvrtc=={}.*'", major);
  return text(
      "Install NVRTC {0}, from the CUDA {0} toolkit or with `pip install -U {1}` (outside Python, set "
      "KSTAMP_NVRTC to the wheel's lib folder)",
      major, wheel);
}

}  // namespace kstamp::jit
