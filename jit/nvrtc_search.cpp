#include "jit/nvrtc_search.hpp"

#include <fcntl.h>
#include <link.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "base/text.hpp"
#include "cache/file.hpp"
#include "cache/layers.hpp"
#include "jit/driver.hpp"

namespace kstamp::jit {
namespace {

using cache::environment;
using cache::File;

// Trying names is quicker than listing a folder of thousands of libraries.
constexpr int newest_major = 15;

std::vector<std::string>& preferred_folders() {
  static auto& folders = *new std::vector<std::string>;
  return folders;
}

std::mutex own_loads_mutex;

std::set<std::string>& own_loads() {
  static auto& paths = *new std::set<std::string>;
  return paths;
}

bool names_usable_nvrtc(std::string_view path) {
  constexpr std::string_view stem = "/libnvrtc.so.";
  const std::size_t at = path.rfind(stem);
  if (at == std::string_view::npos) return false;
  return CudaVersion::parse(path.substr(at + stem.size())).major >= oldest_cuda_major;
}

std::vector<std::string> loaded_by_program() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* found) {
        if (library->dlpi_name != nullptr && names_usable_nvrtc(library->dlpi_name))
          static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  const std::lock_guard lock(own_loads_mutex);
  std::erase_if(paths, [](const std::string& path) { return own_loads().contains(path); });
  return paths;
}

/// One pass over all the places. Each private function looks in one, and is true if the search is over.
class Search {
 public:
  explicit Search(const CompilerNeeds& needs) : needs_(needs) {}

  NvrtcFile run() {
    const std::string named = environment("KSTAMP_NVRTC");
    if (named.empty() ? in_usual_places() : in_file_or_folder(named)) return found_;
    if (unfit_) {
      return {.why_none = text("{}{} is NVRTC {}, {}", named.empty() ? "" : "KSTAMP_NVRTC is set, and ",
                               unfit_.path, unfit_.version.str(), why_unfit(unfit_.version, needs_))};
    }
    if (!named.empty()) {
      return {.why_none = text("KSTAMP_NVRTC is {:?}, which is neither the NVRTC library nor a folder that "
                               "holds libnvrtc.so.{} or later. Correct it, or unset it",
                               named, oldest_cuda_major)};
    }
    return {.why_none = text("NVRTC (libnvrtc.so.{} or later) is not in LD_LIBRARY_PATH, CUDA_HOME, "
                             "/usr/local/cuda or the system's libraries. {}",
                             oldest_cuda_major,
                             needs_.driver.major > 0
                                 ? how_to_install_nvrtc(needs_.driver.major)
                                 : "Run scripts/setup to install it, or set KSTAMP_NVRTC to the library")};
  }

 private:
  bool in_file(const std::string& path) {
    NvrtcFile file = identify_nvrtc(path);
    if (!file) return false;
    if (why_unfit(file.version, needs_).empty()) {
      found_ = std::move(file);
      return true;
    }
    if (!unfit_) unfit_ = std::move(file);
    return false;
  }

  bool in_folder(const std::string& folder) {
    if (!File(folder, O_PATH | O_DIRECTORY)) return false;
    for (int major = newest_major; major >= oldest_cuda_major; --major) {
      if (in_file(folder + "/libnvrtc.so." + std::to_string(major))) return true;
    }
    return false;
  }

  bool in_folders_of(const char* variable) {
    const std::string list = environment(variable);
    return std::ranges::any_of(split(list, ':'),
                               [&](std::string_view folder) { return in_folder(std::string(folder)); });
  }

  bool in_toolkit(const std::string& root) {
    return !root.empty() && (in_folder(root + "/lib64") || in_folder(root + "/lib"));
  }

  bool below(const std::string& folder, int depth) {
    if (in_folder(folder)) return true;
    if (depth == 0) return false;
    const std::vector<std::string> names = cache::list_folder(folder);
    return std::any_of(names.rbegin(), names.rend(),
                       [&](const std::string& name) { return below(folder + '/' + name, depth - 1); });
  }

  /// ldconfig's list holds whole paths, each ended by a zero byte.
  bool in_loader_cache() {
    const File file("/etc/ld.so.cache", O_RDONLY);
    const std::string list = file.read(0, file.size().value_or(0));
    for (std::size_t at = 0; (at = list.find("/libnvrtc.so.", at)) != std::string::npos; ++at) {
      const std::string path = list.c_str() + (list.rfind('\0', at) + 1);
      if (path.starts_with('/') && names_usable_nvrtc(path) && in_file(path)) return true;
    }
    return false;
  }

  bool in_data_folder() {
    constexpr int depth = 5;
    std::string data = environment("XDG_DATA_HOME");
    if (!data.starts_with('/')) data = environment("HOME") + "/.local/share";
    return below(data + "/kstamp/nvrtc", depth);
  }

  bool in_other_toolkits() {
    const std::vector<std::string> names = cache::list_folder("/usr/local");
    return std::any_of(names.rbegin(), names.rend(), [&](const std::string& name) {
      return name.starts_with("cuda-") && in_toolkit("/usr/local/" + name);
    });
  }

  bool in_usual_places() {
    static constexpr const char* system_folders[] = {"/usr/lib/x86_64-linux-gnu",
                                                     "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib"};
    const auto file = [&](const std::string& path) { return in_file(path); };
    const auto folder = [&](const std::string& path) { return in_folder(path); };
    return std::ranges::any_of(loaded_by_program(), file) || in_folders_of("KSTAMP_NVRTC_PATH") ||
           std::ranges::any_of(preferred_folders(), folder) || in_folders_of("LD_LIBRARY_PATH") ||
           in_toolkit(environment("CUDA_HOME")) || in_toolkit(environment("CUDA_PATH")) ||
           in_toolkit("/usr/local/cuda") || in_loader_cache() ||
           std::ranges::any_of(system_folders, folder) || in_data_folder() || in_other_toolkits();
  }

  bool in_file_or_folder(const std::string& path) {
    // Without a slash, dlopen would search for the name and might load another file.
    return in_file(path.find('/') == std::string::npos ? "./" + path : path) || in_folder(path) ||
           in_toolkit(path);
  }

  const CompilerNeeds needs_;
  NvrtcFile found_;
  NvrtcFile unfit_;  ///< The first that did not meet the needs.
};

}  // namespace

void prefer_nvrtc_in(std::vector<std::string> folders) { preferred_folders() = std::move(folders); }

void note_own_load(const std::string& path) {
  const std::lock_guard lock(own_loads_mutex);
  own_loads().insert(path);
}

NvrtcFile find_nvrtc(const CompilerNeeds& needs) {
  NvrtcFile first = Search(needs).run();
  if (needs.driver.major > 0 || first.version.major <= oldest_cuda_major) return first;
  // Opening the driver takes milliseconds, so it is asked only if there is an older NVRTC to choose.
  if (!Search({needs.compute_capability, {first.version.major - 1}}).run()) return first;
  NvrtcFile loadable = Search({needs.compute_capability, cu::installed_version()}).run();
  return loadable ? loadable : first;
}

}  // namespace kstamp::jit
