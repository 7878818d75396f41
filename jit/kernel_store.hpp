// Cubins by kernel: from memory, else from disk, else from NVRTC.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "jit/interface.hpp"
#include "jit/stamp.hpp"
#include "kstamp/runtime.hpp"

namespace kstamp::cache {
struct Layers;
}  // namespace kstamp::cache

namespace kstamp::jit {

struct CompilerNeeds;

struct Binary {
  std::string cubin;
  Digest key;
  int registers = 0;
  int static_shared_bytes = 0;
  int spill_bytes = 0;
  Interface interface {};
  /// Where the cubin has several entries, the notes on each. The fields above are those of one.
  std::vector<std::string> entry_notes{};
};

/// Safe from many threads.
class KernelStore {
 public:
  explicit KernelStore(const RuntimeOptions& options);
  /// Takes only a compiler that meets `needs`, and only cached kernels that their driver can load.
  KernelStore(const RuntimeOptions& options, const CompilerNeeds& needs);
  ~KernelStore();

  /// Compiles the kernel if no cache has it, or throws `not_cached` or `no_compiler` where it may not.
  std::shared_ptr<const Binary> get(const KernelSpec& spec, const std::string& architecture);
  /// Null if no cache has it.
  std::shared_ptr<const Binary> find(const KernelSpec& spec, const std::string& architecture);
  /// Keeps in memory a kernel that another process compiled.
  void adopt(const std::shared_ptr<const Binary>& binary);
  /// False in no-compile mode and where there is no NVRTC: a caller should then make do with any kernel that
  /// `find` has. This does not load NVRTC.
  bool can_compile();

  Counters counters() const;
  /// Passes `message` to the log hook, unless there has been a warning on this `topic`.
  void warn_once(const std::string& topic, const std::string& message);
  const cache::Layers& layers() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Compiles to PTX, past every cache.
std::string compile_ptx(const KernelSpec& spec, const std::string& architecture);

}  // namespace kstamp::jit
