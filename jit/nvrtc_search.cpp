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

/// ldconfig's list holds whole paths, each ended by a zero byte.
std::vector<std::string> known_to_ldconfig() {
  const File file("/etc/ld.so.cache", O_RDONLY);
  const std::string list = file.read(0, file.size().value_or(0));
  std::vector<std::string> paths;
  for (std::size_t at = 0; (at = list.find("/libnvrtc.so.", at)) != std::string::npos; ++at) {
    const std::string path = list.c_str() + (list.rfind('\0', at) + 1);
    if (path.starts_with('/') && names_usable_nvrtc(path)) paths.push_back(path);
  }
  return paths;
}

/// The paths of a folder's entries whose names start with `prefix`, the last name first.
std::vector<std::string> entries_of(const std::string& folder, std::string_view prefix = {}) {
  std::vector<std::string> paths;
  for (const std::string& name : cache::list_folder(folder)) {
    if (name.starts_with(prefix)) paths.insert(paths.begin(), text("{}/{}", folder, name));
  }
  return paths;
}

/// The files that may be NVRTC, in the order of the search.
struct SearchPath {
  std::vector<std::string> files{};

  void add_folder(std::string_view folder) {
    for (int major = newest_major; major >= oldest_cuda_major; --major)
      files.push_back(text("{}/libnvrtc.so.{}", folder, major));
  }

  void add_folders(std::string_view list) {
    for (const std::string_view folder : split(list, ':')) add_folder(folder);
  }

  void add_toolkit(const std::string& root) {
    if (root.empty()) return;
    add_folder(root + "/lib64");
    add_folder(root + "/lib");
  }

  /// For a folder that `pip install --target` has put NVIDIA's wheels into.
  void add_wheels(const std::string& target) {
    for (const std::string& package : entries_of(target + "/nvidia")) add_folder(package + "/lib");
  }
};

std::vector<std::string> named_files(const std::string& named) {
  // Without a slash, dlopen would search for the name and might load another file.
  SearchPath path{{named.find('/') == std::string::npos ? "./" + named : named}};
  path.add_folder(named);
  path.add_toolkit(named);
  return path.files;
}

std::vector<std::string> usual_files() {
  SearchPath path{loaded_by_program()};
  path.add_folders(environment("KSTAMP_NVRTC_PATH"));
  for (const std::string& folder : preferred_folders()) path.add_folder(folder);
  path.add_folders(environment("LD_LIBRARY_PATH"));
  path.add_toolkit(environment("CUDA_HOME"));
  path.add_toolkit(environment("CUDA_PATH"));
  path.add_toolkit("/usr/local/cuda");
  for (std::string& file : known_to_ldconfig()) path.files.push_back(std::move(file));

  std::string data = environment("XDG_DATA_HOME");
  if (!data.starts_with('/')) data = environment("HOME") + "/.local/share";
  path.add_wheels(data + "/kstamp/nvrtc");
  for (const std::string& target : entries_of(data + "/kstamp/nvrtc")) path.add_wheels(target);
  for (const std::string& root : entries_of("/usr/local", "cuda-")) path.add_toolkit(root);
  return path.files;
}

NvrtcFile first_fit(const std::vector<std::string>& files, const CompilerNeeds& needs) {
  for (const std::string& path : files) {
    NvrtcFile file = identify_nvrtc(path);
    if (file && why_unfit(file.version, needs).empty()) return file;
  }
  return {};
}

/// `named` is the value of `KSTAMP_NVRTC`.
std::string why_none_fits(const std::vector<std::string>& files, const CompilerNeeds& needs,
                          const std::string& named) {
  for (const std::string& path : files) {
    if (const NvrtcFile unfit = identify_nvrtc(path)) {
      return text("{}{} is NVRTC {}, {}", named.empty() ? "" : "KSTAMP_NVRTC is set, and ", unfit.path,
                  unfit.version.str(), why_unfit(unfit.version, needs));
    }
  }
  if (!named.empty()) {
    return text(
        "KSTAMP_NVRTC is {:?}, which is neither the NVRTC library nor a folder that holds libnvrtc.so.{} "
        "or later. Correct it, or unset it",
        named, oldest_cuda_major);
  }
  return text(
      "NVRTC (libnvrtc.so.{} or later) is not in LD_LIBRARY_PATH, CUDA_HOME, /usr/local/cuda or the "
      "system's libraries. {}",
      oldest_cuda_major,
      needs.driver.major > 0 ? how_to_install_nvrtc(needs.driver.major)
                             : "Run scripts/setup to install it, or set KSTAMP_NVRTC to the library");
}

}  // namespace

void prefer_nvrtc_in(std::vector<std::string> folders) { preferred_folders() = std::move(folders); }

void note_own_load(const std::string& path) {
  const std::lock_guard lock(own_loads_mutex);
  own_loads().insert(path);
}

NvrtcFile find_nvrtc(const CompilerNeeds& needs) {
  const std::string named = environment("KSTAMP_NVRTC");
  const std::vector<std::string> files = named.empty() ? usual_files() : named_files(named);
  NvrtcFile first = first_fit(files, needs);
  if (!first) return {.why_none = why_none_fits(files, needs, named)};
  if (needs.driver.major > 0 || first.version.major <= oldest_cuda_major) return first;
  // Opening the driver takes milliseconds, so it is asked only if there is an older NVRTC to choose.
  if (!first_fit(files, {needs.compute_capability, {first.version.major - 1}})) return first;
  NvrtcFile loadable = first_fit(files, {needs.compute_capability, cu::installed_version()});
  return loadable ? loadable : first;
}

}  // namespace kstamp::jit
