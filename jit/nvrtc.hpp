// NVRTC, opened at run time.
#pragma once

#include <string>
#include <string_view>

#include "jit/interface.hpp"
#include "jit/nvrtc_search.hpp"
#include "jit/stamp.hpp"

namespace kstamp::jit {

/// The options that every NVRTC gets. They are part of the cache key; the others follow from the build.
inline constexpr std::string_view common_options[] = {"-std=c++20", "-default-device", "--ptxas-options=-v"};

/// What the compiler says of one kernel in a cubin.
struct EntryReport {
  int registers = 0;
  int static_shared_bytes = 0;
  int spill_bytes = 0;
  Interface interface {};
};

/// The base is the report on the first entry.
struct Compiled : EntryReport {
  std::string cubin;
  std::string log;  ///< Warnings, and ptxas's report.
  std::vector<EntryReport> later_entries;
};

/// Safe from many threads. A source that is refused throws `compile_failed` with the log.
class Nvrtc {
 public:
  /// Loads each file once and for good. Throws `no_compiler`, also if it does not meet `needs`.
  static const Nvrtc& load(const NvrtcFile& file, const CompilerNeeds& needs = {});

  /// As `13.0`.
  std::string version() const;
  Compiled cubin(const KernelSpec& spec, const std::string& architecture) const;
  /// As NVRTC made it, without the correction of jit/stalls.hpp. For the tests of that correction.
  std::string unpatched_cubin(const KernelSpec& spec, const std::string& architecture) const;
  std::string ptx(const KernelSpec& spec, const std::string& architecture) const;

 private:
  struct Api;
  class Program;

  explicit Nvrtc(const std::string& path);

  std::shared_ptr<const Api> api_;
};

}  // namespace kstamp::jit
