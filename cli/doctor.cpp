#include "cli/doctor.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <system_error>

#include "cache/layers.hpp"
#include "jit/gpu.hpp"
#include "jit/nvrtc.hpp"

namespace kstamp::cli {
namespace {

void print_finding(std::string_view part, std::string_view finding) { print("{:<7} {}", part, finding); }

void print_lack(std::string_view part, std::string_view cause, std::string_view advice = {}) {
  print("{:<7} missing: {}", part, cause);
  if (!advice.empty()) print_finding("", advice);
}

/// Unknown where there is no driver.
jit::CudaVersion examine_driver() {
  try {
    const jit::CudaVersion version = jit::driver_version();
    print_finding("driver", text("CUDA {}", version.str()));
    return version;
  } catch (const Error& error) {
    print_lack("driver", error.what());
    return {};
  }
}

std::vector<Target> examine_gpus(bool has_driver) {
  if (!has_driver) {
    print_lack("GPU", "none can be seen without the driver.",
               "To compile for one all the same: kstamp warm FILE --target h100.");
    return {};
  }
  try {
    std::vector<Target> gpus = jit::visible_gpus();
    for (const Target& gpu : gpus) {
      print_finding("GPU", text("{}: {}, {} SMs, {} KiB of shared memory a block", gpu.name,
                                gpu.architecture(), gpu.sm_count, gpu.shared_per_block / 1024));
      print_finding("", text("To compile for it on another machine: --target {}", gpu.description()));
    }
    return gpus;
  } catch (const Error& error) {
    print_lack("GPU", error.what(),
               "See whether nvidia-smi lists it, and whether CUDA_VISIBLE_DEVICES hides it.");
    return {};
  }
}

/// `unfit`: there is an NVRTC, but none for this driver and GPU.
enum class Compiler { works, missing, unfit };

/// Compiles a kernel, since a library that loads may still lack its builtins. `label` ends the finding.
Compiler examine_nvrtc(const jit::CompilerNeeds& needs, const std::string& architecture,
                       std::string_view label) {
  const jit::NvrtcFile file = jit::find_nvrtc(needs);
  if (!file && !jit::find_nvrtc()) {
    print_lack("NVRTC", file.why_none + ".",
               "Only compiling needs it: kernels that were warmed run without it.");
    return Compiler::missing;
  }
  try {
    const jit::Nvrtc& nvrtc = jit::Nvrtc::load(file, needs);
    const auto probe = jit::Template::from_source({"probe.cu", "extern \"C\" __global__ void probe() {}\n"},
                                                  jit::find_builtin);
    nvrtc.cubin({probe, "probe", {}}, architecture);
    print_finding("NVRTC", text("{} at {}{}", nvrtc.version(), file.path, label));
    return Compiler::works;
  } catch (const Error& error) {
    print_finding("NVRTC", text("unusable{}: {}{}", label, error.what(), file ? "" : "."));
    if (file) print_finding("", "Set KSTAMP_NVRTC to another copy, or install this one again.");
    return Compiler::unfit;
  }
}

/// One for each architecture among the GPUs, since each may need another NVRTC; with no GPU, one.
std::vector<Compiler> examine_compilers(const std::vector<Target>& gpus) {
  if (gpus.empty()) return {examine_nvrtc({}, "sm_80", "")};
  std::map<std::string, jit::CompilerNeeds> architectures;
  for (const Target& gpu : gpus) architectures.emplace(gpu.architecture(), jit::compiler_needs(gpu));
  std::vector<Compiler> compilers;
  for (const auto& [architecture, needs] : architectures) {
    compilers.push_back(
        examine_nvrtc(needs, architecture, architectures.size() > 1 ? " for " + architecture : ""));
    if (compilers.back() == Compiler::missing) break;
  }
  return compilers;
}

/// Why files cannot be made in `folder`, which need not exist yet; empty if they can.
std::string obstacle_to_writing(std::string folder) {
  struct stat status {};
  while (stat(folder.c_str(), &status) != 0 && folder.find('/', 1) != std::string::npos) {
    folder.erase(folder.rfind('/'));
  }
  if (stat(folder.c_str(), &status) != 0) {
    folder.assign(1, '/');
  } else if (!S_ISDIR(status.st_mode)) {
    return text("{} is not a folder", folder);
  }
  if (access(folder.c_str(), W_OK | X_OK) == 0) return {};
  return text("{}: {}", folder, std::generic_category().message(errno));
}

std::string contents_of(const cache::Folder& folder) {
  std::size_t kernels = 0;
  std::uint64_t bytes = 0;
  for (const cache::OwnFile& file : folder.scan()) {
    if (file.kind == cache::OwnFile::Kind::entry) ++kernels;
    bytes += file.bytes;
  }
  return text("{}: {} kernels, {:.1f} MiB", folder.root(), kernels, static_cast<double>(bytes) / (1 << 20));
}

/// Tells of the kernels that the driver cannot load, and returns the number of the others.
std::size_t examine_builds(const cache::Layers& layers, const jit::CudaVersion& driver) {
  std::map<std::uint64_t, jit::CudaVersion> versions;
  std::map<std::string, std::size_t> too_new;
  std::size_t loadable = 0;
  for (const cache::Folder& folder : layers.all()) {
    for (const cache::OwnFile& file : folder.scan()) {
      if (file.kind != cache::OwnFile::Kind::entry) continue;
      jit::CudaVersion& nvrtc = versions[file.name.maker];
      if (nvrtc.major == 0) nvrtc = jit::CudaVersion::of_entry(folder.read(file.name, false).notes());
      ++(jit::can_load(driver, nvrtc) ? loadable : too_new[nvrtc.str()]);
    }
  }
  for (const auto& [nvrtc, kernels] : too_new) {
    print_finding("", text("{} kernels are from NVRTC {}, which the driver cannot load. Warm with NVRTC {}.",
                           kernels, nvrtc, driver.major));
  }
  return loadable;
}

void examine_cache(const cache::Layers& layers) {
  if (!layers.writable) {
    print_lack("cache", layers.why_none + ".");
  } else if (const std::string obstacle = obstacle_to_writing(layers.writable->root()); obstacle.empty()) {
    print_finding("cache",
                  text("{} of at most {} MiB", contents_of(*layers.writable), layers.max_size >> 20));
  } else {
    print_finding("cache", contents_of(*layers.writable));
    print_finding("",
                  text("It cannot be written ({}). Set KSTAMP_CACHE_DIR to a folder of your own.", obstacle));
  }
  for (const cache::Folder& layer : layers.read_only) {
    const bool readable = access(layer.root().c_str(), R_OK | X_OK) == 0;
    print_finding("cache", readable ? text("{}, read-only", contents_of(layer))
                                    : text("{} cannot be read. Correct KSTAMP_CACHE_PATH.", layer.root()));
  }
}

}  // namespace

Exit doctor() {
  const jit::CudaVersion driver = examine_driver();
  const std::vector<Target> gpus = examine_gpus(driver.major > 0);
  const std::vector<Compiler> compilers = examine_compilers(gpus);
  const cache::Layers layers = cache::Layers::locate({}, std::nullopt, std::nullopt);
  examine_cache(layers);
  const auto working = static_cast<std::size_t>(std::ranges::count(compilers, Compiler::works));
  if (gpus.empty()) {
    print_line(working > 0 ? "This machine can compile kernels for a named target, but cannot run them."
                           : "This machine can neither compile nor run kernels.");
    return working > 0 ? Exit::done : Exit::failed;
  }
  if (driver.major < jit::oldest_cuda_major) {
    print("This machine cannot run kernels until its driver is updated to one for CUDA {} or later.",
          jit::oldest_cuda_major);
    return Exit::failed;
  }
  const std::size_t loadable = examine_builds(layers, driver);
  if (working == compilers.size()) {
    print_line("This machine can compile and run kernels.");
  } else if (working > 0) {
    print_line("This machine can compile for only some of its GPUs. The others need warmed kernels.");
  } else if (loadable > 0 || compilers.front() == Compiler::missing) {
    print("This machine can run kernels that were warmed for it with NVRTC {}.x{}, but cannot compile.",
          driver.major, driver.major > jit::oldest_cuda_major ? " or earlier" : "");
  } else {
    print_line(
        "This machine cannot run kernels: it has no NVRTC for its driver and GPU, and no cached kernel that "
        "the driver loads.");
    return Exit::failed;
  }
  return Exit::done;
}

}  // namespace kstamp::cli
