#include "jit/kernel_store.hpp"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <set>

#include "base/text.hpp"
#include "cache/eviction.hpp"
#include "cache/file.hpp"
#include "cache/layers.hpp"
#include "jit/kernel_key.hpp"
#include "jit/kernel_memory.hpp"
#include "jit/nvrtc.hpp"

namespace kstamp::jit {
namespace {

using BinaryPointer = std::shared_ptr<const Binary>;

constexpr std::size_t memory_bytes = std::size_t{16} << 20;
/// How long to wait for another process's compile, which takes seconds at most, before doing it too.
constexpr double patience_seconds = 60;

/// One kernel, as the caches know it.
struct Request {
  Request(const KernelSpec& spec, const std::string& architecture)
      : spec(spec), architecture(architecture), words(architecture + ' ' + describe(spec)) {
    static const Digest settings = settings_digest(common_options);
    key = key_of(spec, words, settings);
  }

  /// The toolkit's headers are part of the compiler.
  std::uint64_t maker(const NvrtcFile& nvrtc) const {
    return nvrtc.build ^ (spec.source->user ? spec.source->user->toolkit.fingerprint : 0);
  }
  bool lacks_headers() const { return spec.source->user && spec.source->user->toolkit.is_lacking; }

  const KernelSpec& spec;
  const std::string& architecture;
  std::string words;
  Digest key;
};

int note(std::string_view notes, std::string_view label) {
  const std::size_t at = notes.find(label);
  int value = 0;
  if (at != std::string_view::npos) std::from_chars(&notes[at] + label.size(), notes.end(), value);
  return value;
}

std::string notes_on(const EntryReport& entry) {
  return text("registers={} shared={} spills={}{}", entry.registers, entry.static_shared_bytes,
              entry.spill_bytes, entry.interface.to_notes());
}

void read_entry_notes(Binary& binary, std::string_view notes) {
  binary.registers = note(notes, "registers=");
  binary.static_shared_bytes = note(notes, "shared=");
  binary.spill_bytes = note(notes, "spills=");
  binary.interface = Interface::from_notes(notes);
}

/// `notes` has a line for each entry.
BinaryPointer make_binary(std::string cubin, const Digest& key, std::string_view notes) {
  Binary binary{std::move(cubin), key};
  const std::size_t end = notes.find('\n');
  read_entry_notes(binary, notes.substr(0, end));
  if (end != std::string_view::npos) {
    for (const std::string_view line : split(notes, '\n')) binary.entry_notes.emplace_back(line);
  }
  return std::make_shared<const Binary>(std::move(binary));
}

/// The binary as the spec's own entry sees it.
BinaryPointer for_entry(BinaryPointer binary, const KernelSpec& spec) {
  const auto place =
      static_cast<std::size_t>(std::ranges::find(spec.entries, spec.entry) - spec.entries.begin());
  if (!binary || place == 0) return binary;
  auto own = std::make_shared<Binary>(*binary);
  read_entry_notes(*own, binary->entry_notes.at(place));
  return own;
}

OnMiss on_miss_from_environment() {
  const std::string value = lower_case(cache::environment("KSTAMP_NO_COMPILE"));
  for (const char* off : {"", "0", "false", "no", "off"}) {
    if (value == off) return OnMiss::compile;
  }
  for (const char* on : {"1", "true", "yes", "on"}) {
    if (value == on) return OnMiss::substitute;
  }
  fail(ErrorKind::invalid_problem, "KSTAMP_NO_COMPILE is {:?}, but must be 0 or 1", value);
}

/// Once a process, however many runtimes meet the same trouble.
void print_warning(const std::string& topic, const std::string& message) {
  static std::mutex mutex;
  static auto& printed = *new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (printed.insert(topic).second) std::fprintf(stderr, "kstamp: warning: %s\n", message.c_str());
}

}  // namespace

struct KernelStore::State {
  State(const RuntimeOptions& options, const CompilerNeeds& needs)
      : layers(cache::Layers::locate(options.cache_dir, options.cache_path, options.cache_max_size)),
        needs(needs),
        nvrtc(find_nvrtc(needs)),
        on_miss(options.on_miss ? *options.on_miss : on_miss_from_environment()),
        must_store(options.must_store),
        log(options.log) {}

  void tell(const Event& event) const {
    try {
      log(event);
    } catch (...) {
      // A fault in the hook must not cost the kernel, for which other threads may be waiting.
    }
  }

  void tell(Event::Kind kind, const Request& request, double seconds = 0) const {
    if (log) tell({kind, request.key.hex(), request.words, seconds});
  }

  void warn_once(const std::string& topic, const std::string& message) {
    if (const std::lock_guard lock(mutex); !warned.insert(topic).second) return;
    if (!log) return print_warning(topic, message);
    tell({.kind = Event::Kind::warning, .text = message});
  }

  BinaryPointer from_memory(const Request& request) {
    std::unique_lock lock(mutex);
    BinaryPointer binary = memory.find(request.key);
    if (!binary) return nullptr;
    ++counters.memory_hits;
    lock.unlock();
    tell(Event::Kind::memory_hit, request);
    return binary;
  }

  BinaryPointer from_folder(const cache::Folder& folder, const Request& request, std::uint64_t build) {
    const cache::Name name{request.key, build};
    cache::Lookup lookup = folder.read(name, layers.writable && &folder == &*layers.writable);
    if (lookup.outcome == cache::Lookup::Outcome::damaged) {
      warn_once(
          "damage in " + folder.root(),
          text("{} is damaged or unreadable, and is ignored. `kstamp cache verify` lists all such entries.",
               folder.entry_path(name)));
    }
    if (lookup.outcome != cache::Lookup::Outcome::found) return nullptr;
    if (const CudaVersion made_by = CudaVersion::of_entry(lookup.notes()); !can_load(needs.driver, made_by)) {
      const std::lock_guard lock(mutex);
      too_new = made_by;
      return nullptr;
    }
    const std::string notes(lookup.notes());
    BinaryPointer binary =
        make_binary(std::move(lookup.bytes.erase(0, lookup.payload_at)), request.key, notes);
    {
      const std::lock_guard lock(mutex);
      memory.keep(binary, true);
      ++counters.disk_hits;
    }
    tell(Event::Kind::disk_hit, request);
    return binary;
  }

  template <class Look>
  BinaryPointer first_in_layers(const Look& look) const {
    BinaryPointer binary = layers.writable ? look(*layers.writable) : nullptr;
    for (const cache::Folder& folder : layers.read_only) {
      if (!binary) binary = look(folder);
    }
    return binary;
  }

  BinaryPointer find(const Request& request) {
    if (BinaryPointer binary = from_memory(request)) return binary;
    if (nvrtc) {
      BinaryPointer binary = first_in_layers(
          [&](const cache::Folder& folder) { return from_folder(folder, request, request.maker(nvrtc)); });
      if (binary || (on_miss != OnMiss::substitute && !request.lacks_headers())) return binary;
    }
    // Where nothing can be compiled, what any other compiler made will do, if the driver can load it.
    return first_in_layers([&](const cache::Folder& folder) -> BinaryPointer {
      for (const std::uint64_t build : folder.makers()) {
        if (nvrtc && build == request.maker(nvrtc)) continue;
        if (BinaryPointer binary = from_folder(folder, request, build)) return binary;
      }
      return nullptr;
    });
  }

  void count_miss(const Request& request) {
    {
      const std::lock_guard lock(mutex);
      ++counters.misses;
    }
    tell(Event::Kind::miss, request);
  }

  std::string note_on_too_new() {
    const std::lock_guard lock(mutex);
    if (!too_new) return {};
    return text(
        "\nThe cache has kernels from NVRTC {}, which a driver for CUDA {} cannot load. Warm it with NVRTC "
        "{}, or update the driver.",
        too_new->str(), needs.driver.str(), needs.driver.major);
  }

  [[noreturn]] void refuse(const Request& request) {
    count_miss(request);
    std::vector<std::string> roots;
    for (const cache::Folder& folder : layers.all()) {
      const std::string trouble = folder.exists() ? folder.why_unreadable() : "it does not exist";
      roots.push_back(trouble.empty() ? folder.root() : text("{} [{}]", folder.root(), trouble));
    }
    std::string advice = "`kstamp warm` compiles it";
    if (on_miss == OnMiss::compile) advice = nvrtc.why_none;
    if (on_miss == OnMiss::substitute)
      advice =
          "Compiling is switched off (KSTAMP_NO_COMPILE), so add the problem to what `kstamp warm` compiles";
    fail(on_miss == OnMiss::compile ? ErrorKind::no_compiler : ErrorKind::not_cached,
         "a kernel is not in the cache ({}). {}.{}\nIts SKU: {}",
         roots.empty() ? layers.why_none : join(roots), advice, note_on_too_new(), request.words);
  }

  /// Runs a step that writes to the cache. False, after a warning, where that failed and may.
  template <class Step>
  bool try_to_write(const Step& step) {
    try {
      step(layers.require_writable());
      return true;
    } catch (const Error& error) {
      const std::string trouble =
          layers.writable ? text(
                                "cannot store kernels in {}: {}. Make room or grant access, or set "
                                "KSTAMP_CACHE_DIR to another folder",
                                layers.writable->root(), error.what())
                          : error.what();
      if (must_store) fail(ErrorKind::cache, "{}.", trouble);
      warn_once("storing in " + (layers.writable ? layers.writable->root() : ""),
                trouble + ". Until then each process compiles its kernels anew.");
      return false;
    }
  }

  /// Compiles under a lock on the entry, so that of all processes that want it only one does.
  BinaryPointer build(const Request& request, const Compiler& compile) {
    const cache::Name name{request.key, request.maker(nvrtc)};
    std::optional<cache::Lock> held;
    try_to_write([&](const cache::Folder& folder) {
      cache::make_folders(folder.maker_path(name.maker));
      held.emplace(folder.lock_path(name), patience_seconds);
    });
    if (BinaryPointer binary = held ? from_folder(*layers.writable, request, name.maker) : nullptr)
      return binary;
    count_miss(request);

    Built made = compile({nvrtc, needs, request.spec, request.architecture});
    BinaryPointer binary = make_binary(std::move(made.cubin), request.key, made.notes);

    std::uint64_t evicted = 0;
    const bool on_disk = try_to_write([&](const cache::Folder& folder) {
      const std::string bytes = cache::encode({name, request.words, made.notes, binary->cubin});
      cache::require_room(bytes.size(), layers.max_size);
      folder.write(name, bytes);
      held.reset();
      evicted = cache::account_for(folder, bytes.size(), layers.max_size).entries;
    });
    {
      const std::lock_guard lock(mutex);
      memory.keep(binary, on_disk);
      ++counters.compiled;
      counters.compile_seconds += made.seconds;
      counters.evicted += evicted;
    }
    tell(Event::Kind::compiled, request, made.seconds);
    return binary;
  }

  /// Of the threads that want one kernel, the first builds it and the others wait for that.
  BinaryPointer build_once(const Request& request, const Compiler& compile) {
    for (;;) {
      std::unique_lock lock(mutex);
      built.wait(lock, [&] { return !building.contains(request.key); });
      if (!memory.find(request.key)) {
        building.insert(request.key);
        break;
      }
      lock.unlock();
      if (BinaryPointer binary = from_memory(request)) return binary;
    }
    const auto finish = [&](const Digest* key) {
      const std::lock_guard lock(mutex);
      building.erase(*key);
      built.notify_all();
    };
    const std::unique_ptr<const Digest, decltype(finish)> turn(&request.key, finish);
    return build(request, compile);
  }

  const cache::Layers layers;
  const CompilerNeeds needs;
  const NvrtcFile nvrtc;
  const OnMiss on_miss;
  const bool must_store;
  const std::function<void(const Event&)> log;
  Compiler compiler = compile_here;

  std::mutex mutex;  ///< Over all below. It is never held while the disk, NVRTC or the hook is at work.
  std::condition_variable built;
  KernelMemory memory{memory_bytes};
  std::set<Digest> building;
  std::set<std::string> warned;
  Counters counters;
  std::optional<CudaVersion> too_new;  ///< The NVRTC of a cached kernel that the driver cannot load.
};

KernelStore::KernelStore(const RuntimeOptions& options) : KernelStore(options, {}) {}
KernelStore::KernelStore(const RuntimeOptions& options, const CompilerNeeds& needs)
    : state_(std::make_unique<State>(options, needs)) {}
KernelStore::~KernelStore() = default;

std::shared_ptr<const Binary> KernelStore::get(const KernelSpec& spec, const std::string& architecture,
                                               const Compiler& compiler) {
  const Request request(spec, architecture);
  if (BinaryPointer binary = state_->find(request)) return for_entry(std::move(binary), spec);
  if (state_->on_miss != OnMiss::compile || !state_->nvrtc) state_->refuse(request);
  return for_entry(state_->build_once(request, compiler ? compiler : state_->compiler), spec);
}

void KernelStore::set_compiler(Compiler compiler) { state_->compiler = std::move(compiler); }

std::shared_ptr<const Binary> KernelStore::find(const KernelSpec& spec, const std::string& architecture) {
  return for_entry(state_->find(Request(spec, architecture)), spec);
}

void KernelStore::adopt(const std::shared_ptr<const Binary>& binary) {
  const std::lock_guard lock(state_->mutex);
  if (!state_->memory.find(binary->key)) state_->memory.keep(binary, true);
}

bool KernelStore::can_compile() {
  // `fail` must ask for the very kernels that `compile` would, and `get` then refuses.
  return state_->on_miss == OnMiss::fail || (state_->on_miss == OnMiss::compile && state_->nvrtc);
}

Counters KernelStore::counters() const {
  const std::lock_guard lock(state_->mutex);
  return state_->counters;
}

void KernelStore::warn_once(const std::string& topic, const std::string& message) {
  state_->warn_once(topic, message);
}

const cache::Layers& KernelStore::layers() const { return state_->layers; }

Built compile_here(const CompileRequest& request) {
  const Nvrtc& compiler = Nvrtc::load(request.nvrtc, request.needs);
  const auto start = std::chrono::steady_clock::now();
  Compiled made = compiler.cubin(request.spec, request.architecture);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  std::string notes = text("nvrtc={} {}", compiler.version(), notes_on(made));
  for (const EntryReport& entry : made.later_entries) notes += '\n' + notes_on(entry);
  return {std::move(made.cubin), std::move(notes), took.count()};
}

std::string compile_ptx(const KernelSpec& spec, const std::string& architecture) {
  return Nvrtc::load(find_nvrtc({compute_capability_of(architecture)})).ptx(spec, architecture);
}

}  // namespace kstamp::jit
