// Cubins by kernel: from memory, else from disk, else from NVRTC.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "jit/interface.hpp"
#include "jit/nvrtc_file.hpp"
#include "jit/stamp.hpp"
#include "kstamp/runtime.hpp"

namespace kstamp::cache {
struct Layers;
}  // namespace kstamp::cache

namespace kstamp::jit {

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

struct CompileRequest {
  NvrtcFile nvrtc;
  CompilerNeeds needs;
  KernelSpec spec;
  std::string architecture;
};

/// What goes into a cache entry, and how long the compile took.
struct Built {
  std::string cubin;
  std::string notes;
  double seconds = 0;
};

/// Runs NVRTC in this process.
Built compile_here(const CompileRequest& request);
using Compiler = std::function<Built(const CompileRequest&)>;

/// Safe from many threads.
class KernelStore {
 public:
  explicit KernelStore(const RuntimeOptions& options);
  /// Takes only a compiler that meets `needs`, and only cached kernels that their driver can load.
  KernelStore(const RuntimeOptions& options, const CompilerNeeds& needs);
  ~KernelStore();

  /// Compiles the kernel if no cache has it, or throws `not_cached` or `no_compiler` where it may not.
  /// With no `compiler`, it takes the store's own.
  std::shared_ptr<const Binary> get(const KernelSpec& spec, const std::string& architecture,
                                    const Compiler& compiler = {});
  /// Replaces `compile_here` as the store's own. Call it before other threads use the store.
  void set_compiler(Compiler compiler);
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
