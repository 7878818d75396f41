#include "tests/harness/host_compiler.hpp"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <map>

#include "base/text.hpp"
#include "tests/support/process.hpp"
#include "tests/support/repository.hpp"
#include "tests/support/temporary_folder.hpp"

namespace kstamp::emulator {
namespace {

namespace fs = std::filesystem;

/// Texts by the name that includes them.
using Files = std::map<std::string, std::string>;

std::string variable_or(const char* name, const std::string& otherwise) {
  const char* const value = std::getenv(name);
  return value && *value ? value : otherwise;
}

Files read_shim() {
  const fs::path folder = test::repository_path("tests/harness/shim");
  Files shim;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path().extension() != ".cuh") continue;
    shim[entry.path().lexically_relative(folder)] = test::file_contents(entry.path());
  }
  return shim;
}

/// Its files are loaded as code, so nobody else may write to it.
std::string private_cache_folder() {
  std::string folder =
      variable_or("KSTAMP_EMULATOR_CACHE", fs::temp_directory_path() / text("kstamp-emulator-{}", getuid()));
  mkdir(folder.c_str(), 0700);
  struct stat status {};
  if (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != getuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH))) {
    fail(ErrorKind::cache, "{} is not a folder that only you can write. Set KSTAMP_EMULATOR_CACHE to one.",
         folder);
  }
  return folder;
}

struct Toolchain {
  Toolchain() {
    const test::ProcessResult macros = test::run_process({command[0], "-dM", "-E", "-x", "c++", "/dev/null"});
    if (macros.exit_code != 0) {
      fail(ErrorKind::no_compiler,
           "the emulator cannot run the C++ compiler {}. Set KSTAMP_EMULATOR_CXX to one. {}", command[0],
           macros.err);
    }
    const bool is_clang = macros.out.find("__clang__") != std::string::npos;
    const std::string_view gnu = "__GNUC__ ";
    const int gcc_version = std::atoi(&macros.out[macros.out.find(gnu) + gnu.size()]);
    // An uninitialised variable then holds a wrong value, and not zero by luck.
    if (is_clang || gcc_version >= 12) command.emplace_back("-ftrivial-auto-var-init=pattern");
#if defined(__x86_64__)
    if (__builtin_cpu_supports("fma")) command.emplace_back("-mfma");
#endif
    identity = digest(macros.out + join(command)).hex();
  }

  // clang-format off
  std::vector<std::string> command{
      variable_or("KSTAMP_EMULATOR_CXX", "g++"), "-std=c++20", "-O1", "-w", "-pipe",
      "-shared", "-fPIC", "-nostdinc", "-nostdlib", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti",
      "-fno-asynchronous-unwind-tables", "-fno-stack-protector", "-fno-threadsafe-statics",
      // As on the GPU: any type may alias, integers wrap, and the `_rn` intrinsics round once.
      "-fno-strict-aliasing", "-fwrapv", "-ffp-contract=off", "-fno-math-errno",
      "-fsanitize=alignment,bounds,shift-exponent,float-cast-overflow", "-fno-sanitize-recover=all"};
  // clang-format on
  std::string identity;
  Files shim = read_shim();
  std::string cache = private_cache_folder();
};

/// The argument list of the entry's `__launch_bounds__`, or `()`.
std::string launch_bounds(std::string_view source, const std::string& entry) {
  constexpr std::string_view keyword = "__launch_bounds__";
  for (std::size_t at = source.find(keyword); at != source.npos; at = source.find(keyword, at + 1)) {
    const std::size_t open = at + keyword.size();
    if (!source.substr(open).starts_with('(')) continue;
    std::size_t end = open + 1;
    for (int depth = 1; depth > 0 && end < source.size(); ++end)
      depth += (source[end] == '(') - (source[end] == ')');
    const std::string_view declarator = source.substr(end, source.find('(', end) - end);
    if (declarator.substr(declarator.find_last_of(" \n") + 1) == entry)
      return std::string(source.substr(open, end - open));
  }
  return "()";
}

constexpr const char* main_file = "emulated.cpp";

std::string with_name(const std::string& name, const std::string& source) {
  return text("#line 1 {:?}\n{}\n", name, source);
}

Files gather_sources(const jit::KernelSpec& spec, int compute_capability, const Files& shim) {
  Files files;
  for (const auto& [name, source] : shim) {
    if (!name.starts_with("ptx/")) files["shim/" + name] = with_name("shim/" + name, source);
  }
  const auto [stamped, headers] = jit::stamp_with_headers(spec);
  for (const jit::SourceFile& header : headers) {
    const bool is_ptx = header.name.starts_with("ptx/");
    if (is_ptx && shim.contains(header.name)) {
      files[header.name] = with_name("shim/" + header.name, shim.at(header.name));
    } else if (is_ptx && header.text.find("asm") != std::string::npos) {
      fail(ErrorKind::unsupported, "the emulator needs a host version of {0} in tests/harness/shim/{0}",
           header.name);
    } else {
      files[header.name] = with_name(header.name, header.text);
    }
  }
  // A user's variables are looked up by name.
  files[main_file] =
      text(R"(#define __CUDA_ARCH__ {}0
#include "shim/cuda.cuh"
#pragma GCC visibility push({})
{}
#line 1 "the emulator's entry"
#pragma GCC visibility push(default)
extern "C" void kstamp_entry(void** parameters) {{ kstamp::emulator::call({}, parameters, {{}}); }}
extern "C" int kstamp_most_threads() {{ return kstamp::emulator::thread_bound{}; }}
#pragma GCC visibility pop
)",
           compute_capability, spec.source->user ? "protected" : "hidden",
           with_name(spec.source->main.name, stamped), spec.entry, launch_bounds(stamped, spec.entry));
  return files;
}

void compile(const Toolchain& toolchain, const Files& files, const jit::KernelSpec& spec,
             const std::string& path) {
  const test::TemporaryFolder scratch(toolchain.cache);
  for (const auto& [name, source] : files) scratch.write(name, source);
  std::vector<std::string> command = toolchain.command;
  command.insert(command.end(), {"-I", scratch.path(), scratch / main_file, "-o", scratch / "kernel.so"});
  const test::ProcessResult compiler = test::run_process(command);
  if (compiler.exit_code != 0) {
    fail(ErrorKind::compile_failed, "the host compiler refused {}:\n{}", jit::describe(spec), compiler.err);
  }
  fs::rename(scratch / "kernel.so", path);
}

}  // namespace

HostKernel build_for_host(const jit::KernelSpec& spec, int compute_capability) {
  static const Toolchain toolchain;
  const Files files = gather_sources(spec, compute_capability, toolchain.shim);
  std::string identity = toolchain.identity;
  for (const auto& [name, source] : files) identity += name + digest(source).hex();
  const std::string path = text("{}/{}.so", toolchain.cache, digest(identity).hex());

  const auto open = [&] { return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); };
  void* library = open();
  if (!library) {
    compile(toolchain, files, spec, path);
    library = open();
  }
  if (!library)
    fail(ErrorKind::compile_failed, "the emulator cannot load {}: {}", jit::describe(spec), dlerror());
  return {std::shared_ptr<void>(library, dlclose),
          reinterpret_cast<void (*)(void**)>(dlsym(library, "kstamp_entry")),
          reinterpret_cast<int (*)()>(dlsym(library, "kstamp_most_threads"))()};
}

}  // namespace kstamp::emulator
