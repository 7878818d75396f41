#include "jit/nvrtc.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <map>
#include <mutex>

#include "base/text.hpp"
#include "jit/source_lines.hpp"
#include "jit/stalls.hpp"

namespace kstamp::jit {
namespace {

/// NVRTC asks the loader for this library by its bare name, which finds one that is already loaded even in a
/// folder that the loader does not search.
void load_builtins_beside(const std::string& path, const std::string& version) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), std::free);
  for (const std::string& library : {path, real ? std::string(real.get()) : path}) {
    const std::string folder = library.substr(0, library.rfind('/') + 1);
    const char* flavour = library.find(".alt.", folder.size()) != std::string::npos ? ".alt" : "";
    const std::string builtins = text("{}libnvrtc-builtins{}.so.{}", folder, flavour, version);
    if (dlopen(builtins.c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) return;
  }
}

bool is_dialect(std::string_view option) {
  return option.starts_with("-std=") || option.starts_with("--std=");
}

/// Whether the compiler's log says that a header of the C++ library is missing, as `type_traits`.
bool misses_cpp_header(std::string_view log) {
  constexpr std::string_view words = "open source file \"";
  const std::size_t at = log.find(words);
  if (at == std::string_view::npos) return false;
  const std::string_view rest = log.substr(at + words.size());
  return is_identifier(rest.substr(0, rest.find('"')));
}

/// The number that stands just before the first `words` in `report`, or 0.
int number_before(std::string_view report, std::string_view words) {
  const std::size_t end = report.find(words);
  if (end == std::string_view::npos || end == 0) return 0;
  const std::size_t begin = report.find_last_not_of("0123456789", end - 1) + 1;
  int number = 0;
  std::from_chars(report.data() + begin, report.data() + end, number);
  return number;
}

}  // namespace

struct Nvrtc::Api {
  using Handle = void*;
  using Size = int (*)(Handle, std::size_t*);
  using Copy = int (*)(Handle, char*);
  static constexpr int invalid_option = 5;
  static constexpr int builtins_missing = 7;

  int (*create)(Handle*, const char*, const char*, int, const char* const*, const char* const*);
  int (*destroy)(Handle*);
  int (*compile)(Handle, int, const char* const*);
  int (*add_name)(Handle, const char*);
  int (*lowered_name)(Handle, const char*, const char**);
  const char* (*error_string)(int);
  int (*count_architectures)(int*);
  int (*list_architectures)(int*);
  Size log_size, cubin_size, ptx_size;
  Copy log, cubin, ptx;
  int major, minor;
  std::string path;

  bool is_at_least(int wanted_major, int wanted_minor) const {
    return std::pair(major, minor) >= std::pair(wanted_major, wanted_minor);
  }

  /// Throws `no_compiler` if this release does not know the architecture.
  void check_knows(const std::string& architecture) const {
    int count = 0;
    count_architectures(&count);
    std::vector<int> capabilities(static_cast<std::size_t>(count));
    list_architectures(capabilities.data());
    std::vector<std::string> known;
    for (const int capability : capabilities) {
      if (capability == compute_capability_of(architecture)) return;
      known.push_back(text("sm_{}", capability));
    }
    fail(ErrorKind::no_compiler,
         "{} is NVRTC {}.{}, which does not know {}. Correct the target, or set KSTAMP_NVRTC to a release "
         "that "
         "knows it. This one knows {}.",
         path, major, minor, architecture, join(known));
  }
};

class Nvrtc::Program {
 public:
  Program(const Api& api, const KernelSpec& spec, const std::string& architecture)
      : api_(api), spec_(spec), handle_(nullptr, Destroy{&api}) {
    const Stamped stamped = stamp_with_headers(spec);
    const std::optional<UserTraits>& user = spec.source->user;
    // `--minimal` is quicker, but lacks textures and the runtime's types, which a user's kernel may need.
    const bool is_minimal =
        api.is_at_least(12, 4) && !(user && (user->uses_toolkit || user->uses_runtime_api));
    int status = compile(stamped, architecture, is_minimal);
    if (status != 0 && is_minimal && user) status = compile(stamped, architecture, false);
    if (status == Api::invalid_option) api.check_knows(architecture);
    if (status == Api::builtins_missing) {
      fail(ErrorKind::no_compiler, "{} needs libnvrtc-builtins.so.{}.{} in the same folder:\n{}", api.path,
           api.major, api.minor, log());
    }
    if (status != 0) {
      fail(ErrorKind::compile_failed,
           "NVRTC {}.{} could not compile {} for {} ({}):\n{}{}\nThe kernel was {}", api.major, api.minor,
           spec.source->main.name, architecture, api.error_string(status), diagnosis(), log(),
           describe(spec));
    }
    check_macros_hold();
  }

  /// The entry's name in the cubin.
  std::string symbol(const std::string& entry) const {
    const char* lowered = nullptr;
    if (spec_.source->user) api_.lowered_name(handle_.get(), entry.c_str(), &lowered);
    return lowered != nullptr ? lowered : entry;
  }
  std::string cubin() const { return output(api_.cubin_size, api_.cubin); }
  std::string ptx() const { return output(api_.ptx_size, api_.ptx).c_str(); }
  std::string log() const {
    std::string log = output(api_.log_size, api_.log).c_str();
    return log.erase(log.find_last_not_of('\n') + 1);
  }

 private:
  struct Destroy {
    const Api* api;
    void operator()(Api::Handle handle) const { api->destroy(&handle); }
  };

  void create(const Stamped& stamped) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const SourceFile& header : stamped.headers) {
      names.push_back(header.name.c_str());
      texts.push_back(header.text.c_str());
    }
    const std::string& name = spec_.source->main.name;
    Api::Handle handle = nullptr;
    int status = api_.create(&handle, stamped.main.c_str(), name.c_str(), static_cast<int>(names.size()),
                             texts.data(), names.data());
    handle_.reset(handle);
    for (const std::string& entry : spec_.compiled_entries()) {
      if (status == 0 && spec_.source->user) status = api_.add_name(handle, entry.c_str());
    }
    if (status != 0) fail(ErrorKind::compile_failed, "NVRTC refused {}: {}", name, api_.error_string(status));
  }

  int compile(const Stamped& stamped, const std::string& architecture, bool is_minimal) {
    create(stamped);
    std::vector<std::string> options{"--gpu-architecture=" + architecture};
    const bool has_own_dialect = std::ranges::any_of(spec_.options, is_dialect);
    for (const std::string_view option : common_options) {
      if (!has_own_dialect || !is_dialect(option)) options.emplace_back(option);
    }
    options.insert(options.end(), spec_.options.begin(), spec_.options.end());
    const std::optional<UserTraits>& user = spec_.source->user;
    if (user) {
      // Every include of the user's is in angle brackets by now, and the toolkit's must find their
      // neighbours.
      for (const std::string& folder : user->toolkit.folders) options.push_back("--include-path=" + folder);
    } else if (api_.is_at_least(12, 1)) {
      // A header from the working directory would be in no key.
      options.emplace_back("--no-source-include");
    }
    if (is_minimal) options.emplace_back("--minimal");
    // NVRTC's own cache loads the driver, and keeps threads from compiling side by side.
    if (api_.is_at_least(12, 9)) options.emplace_back("--no-cache");
    std::vector<const char*> pointers;
    for (const std::string& option : options) pointers.push_back(option.c_str());
    return api_.compile(handle_.get(), static_cast<int>(pointers.size()), pointers.data());
  }

  /// The compiler only warns, and a sweep would then time one kernel under many names.
  void check_macros_hold() const {
    const std::string said = spec_.macros.empty() ? "" : log();
    for (const SourceLine& line : source_lines(spec_.macros)) {
      if (line.tokens.size() < 3 ||
          said.find(text("redefinition of macro \"{}\"", line.tokens[2])) == said.npos)
        continue;
      fail(ErrorKind::compile_failed,
           "{0} would override the macro {1}. For a default, put it inside #ifndef {1}.\n{2}",
           spec_.source->main.name, line.tokens[2], said);
    }
  }

  /// A line in plain words, for the faults whose log does not say what to do.
  std::string diagnosis() const {
    const std::optional<UserTraits>& user = spec_.source->user;
    if (!user) return {};
    const std::string said = log();
    const std::size_t first_error = said.find("error: ");
    if (first_error == std::string::npos) return {};
    const std::string_view first_line = std::string_view(said).substr(said.rfind('\n', first_error) + 1);
    if (first_line.starts_with("__nv_name_map")) {
      return text(
          "The entry {:?} names no single __global__ function. Write it as C++ would, with its namespace and "
          "template arguments.\n",
          spec_.entries.empty() ? spec_.entry : join(spec_.entries, " or "));
    }
    if (misses_cpp_header(said)) {
      return "NVRTC has no C++ standard library. Include <cuda/std/...> in its place, as "
             "<cuda/std/type_traits>, "
             "and write cuda::std:: for std::.\n";
    }
    if (!user->toolkit.is_lacking || said.find("open source file") == std::string::npos) return {};
    return "If the missing header is the CUDA toolkit's, install the toolkit or NVIDIA's runtime and CCCL "
           "wheels, or "
           "set KSTAMP_CUDA_INCLUDE to its folder.\n";
  }

  std::string output(Api::Size size_of, Api::Copy copy) const {
    std::size_t size = 0;
    if (size_of(handle_.get(), &size) != 0 || size == 0) return {};
    std::string bytes(size, '\0');
    return copy(handle_.get(), bytes.data()) == 0 ? bytes : std::string();
  }

  const Api& api_;
  const KernelSpec& spec_;
  std::unique_ptr<void, Destroy> handle_;
};

Nvrtc::Nvrtc(const std::string& path) {
  if (dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD) == nullptr) note_own_load(path);
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) fail(ErrorKind::no_compiler, "cannot load NVRTC: {}", dlerror());
  const auto bind = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function != nullptr) return;
    fail(ErrorKind::no_compiler, "{} is not NVRTC: it has no {}. Set KSTAMP_NVRTC to libnvrtc.so", path,
         name);
  };
  auto api = std::make_shared<Api>();
  api->path = path;
  int (*read_version)(int*, int*) = nullptr;
  bind(read_version, "nvrtcVersion");
  read_version(&api->major, &api->minor);
  api_ = api;
  if (!api->is_at_least(12, 0)) {
    fail(ErrorKind::no_compiler, "{} is NVRTC {}, but kstamp needs 12.0 or later", path, version());
  }
  bind(api->create, "nvrtcCreateProgram");
  bind(api->destroy, "nvrtcDestroyProgram");
  bind(api->compile, "nvrtcCompileProgram");
  bind(api->add_name, "nvrtcAddNameExpression");
  bind(api->lowered_name, "nvrtcGetLoweredName");
  bind(api->error_string, "nvrtcGetErrorString");
  bind(api->count_architectures, "nvrtcGetNumSupportedArchs");
  bind(api->list_architectures, "nvrtcGetSupportedArchs");
  bind(api->log_size, "nvrtcGetProgramLogSize");
  bind(api->log, "nvrtcGetProgramLog");
  bind(api->cubin_size, "nvrtcGetCUBINSize");
  bind(api->cubin, "nvrtcGetCUBIN");
  bind(api->ptx_size, "nvrtcGetPTXSize");
  bind(api->ptx, "nvrtcGetPTX");
  load_builtins_beside(path, version());
}

const Nvrtc& Nvrtc::load(const NvrtcFile& file, const CompilerNeeds& needs) {
  if (!file) throw Error(ErrorKind::no_compiler, file.why_none);
  static std::mutex mutex;
  // Never freed, since another thread may still compile while the program exits.
  static auto& loaded = *new std::map<std::string, Nvrtc>;
  const std::lock_guard lock(mutex);
  const auto known = loaded.find(file.path);
  const Nvrtc& nvrtc =
      known != loaded.end() ? known->second : loaded.emplace(file.path, Nvrtc(file.path)).first->second;
  // The search knew only what file names tell.
  if (const std::string reason = why_unfit({nvrtc.api_->major, nvrtc.api_->minor}, needs); !reason.empty())
    fail(ErrorKind::no_compiler, "{} is NVRTC {}, {}.", file.path, nvrtc.version(), reason);
  return nvrtc;
}

std::string Nvrtc::version() const { return text("{}.{}", api_->major, api_->minor); }

Compiled Nvrtc::cubin(const KernelSpec& spec, const std::string& architecture) const {
  const Program program(*api_, spec, architecture);
  Compiled compiled{{}, program.cubin(), program.log(), {}};
  const std::string& name = spec.source->main.name;
  if (compiled.cubin.empty()) {
    fail(ErrorKind::compile_failed,
         "NVRTC made no cubin of {} for {}, which must be a real architecture (sm_...)", name, architecture);
  }
  lengthen_short_stalls(compiled.cubin, architecture);
  const std::string ptx = spec.source->user ? program.ptx() : std::string();
  // The cubin's string table holds the kernel's name, and ptxas reports on each kernel in turn.
  const auto report_on = [&](const std::string& entry) -> EntryReport {
    const std::string symbol = program.symbol(entry);
    if (compiled.cubin.find(text(".text.{}", symbol) + '\0') == std::string::npos) {
      fail(ErrorKind::compile_failed, "{} defines no {}__global__ function named {}", name,
           spec.source->user ? "" : "extern \"C\" ", entry);
    }
    std::string_view report = compiled.log;
    report.remove_prefix(std::min(report.size(), report.find(text("entry function '{}'", symbol))));
    report = report.substr(0, report.find("entry function '", 1));
    return {number_before(report, " registers"), number_before(report, " bytes smem"),
            number_before(report, " bytes spill stores"),
            spec.source->user ? Interface::from_ptx(ptx, symbol) : Interface()};
  };
  static_cast<EntryReport&>(compiled) = report_on(spec.compiled_entries().front());
  for (const std::string& entry : spec.compiled_entries().subspan(1))
    compiled.later_entries.push_back(report_on(entry));
  return compiled;
}

std::string Nvrtc::unpatched_cubin(const KernelSpec& spec, const std::string& architecture) const {
  return Program(*api_, spec, architecture).cubin();
}

std::string Nvrtc::ptx(const KernelSpec& spec, const std::string& architecture) const {
  return Program(*api_, spec, architecture).ptx();
}

}  // namespace kstamp::jit
