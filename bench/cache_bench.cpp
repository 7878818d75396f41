// Measures the cache: `warm` as a workload grows, lookups as a cache grows, and with a GPU a warm start.
// Usage: cache_bench [WORKLOAD]   (for the warm start; default workloads/resnet50.jsonl)
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <set>

#include "bench/median.hpp"
#include "cache/eviction.hpp"
#include "jit/driver.hpp"
#include "jit/kernel_key.hpp"
#include "jit/nvrtc.hpp"
#include "kstamp/kstamp.hpp"
#include "plan/plan_state.hpp"
#include "plan/select.hpp"
#include "tests/support/child.hpp"
#include "tests/support/temporary_folder.hpp"

namespace kstamp {
namespace {

using test::Child;
using test::TemporaryFolder;

void say(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

template <class Action>
double microseconds_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

std::string read_by_hand(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY);
  struct stat status {};
  fstat(file, &status);
  std::string bytes(status.st_size, '\0');
  if (read(file, bytes.data(), bytes.size()) != status.st_size)
    fail(ErrorKind::bad_file, "cannot read {}", path);
  close(file);
  return bytes;
}

/// Runs the command, and returns its peak memory in MiB.
double run_warm(const std::string& file, const std::string& cache) {
  const std::unique_ptr<char, void (*)(void*)> self(realpath("/proc/self/exe", nullptr), std::free);
  std::string command = self ? self.get() : "";
  command = command.substr(0, command.rfind('/')) + "/../cli/kstamp";
  const pid_t pid = fork();
  if (pid == 0) {
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    execl(command.c_str(), "kstamp", "warm", file.c_str(), "--target", "h100", "--cache-dir", cache.c_str(),
          nullptr);
    _exit(1);
  }
  int status = 0;
  rusage usage{};
  if (wait4(pid, &status, 0, &usage) != pid || status != 0) fail(ErrorKind::cache, "{} warm failed", command);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

/// The rows differ in batch, so a few kernels serve them all and the time is kstamp's, not NVRTC's.
void measure_warm() {
  const TemporaryFolder scratch;
  say("kstamp warm, kernels cached:");
  for (const int problems : {1'000, 10'000}) {
    std::string rows;
    for (int batch = 1; batch <= problems; ++batch) {
      rows += text(R"({{"op": "conv", "dtype": "f16", "batch": {}, "in_channels": 64, "out_channels": 64, )"
                   R"("input": [14, 14], "kernel": 3}})"
                   "\n",
                   batch);
    }
    const std::string file = scratch.write("rows.jsonl", rows);
    run_warm(file, scratch / "cache");
    double peak = 0;
    const double took = microseconds_of([&] { peak = run_warm(file, scratch / "cache"); });
    say(text("  {:>6} problems  {:8.3f} s  {:6.1f} us a problem  {:6.1f} MiB at peak", problems, took / 1e6,
             took / problems, peak));
  }
}

/// Entries are made up, with the size and the number of constants of a convolution's.
void measure_lookups() {
  constexpr int probes = 100;
  const std::string architecture = "sm_90a";
  const TemporaryFolder scratch;
  const cache::Folder folder(scratch.path());
  const std::uint64_t build = jit::find_nvrtc().build;
  const auto source = jit::Template::from_source({"made_up.cu", ""}, jit::find_builtin);
  std::vector<std::pair<jit::KernelSpec, std::string>> kernels;
  for (int probe = 0; probe < probes; ++probe) {
    jit::KernelSpec spec{source, "made_up", {}};
    for (int i = 0; i < 24; ++i) spec.constants.push_back({text("CONSTANT_{}", i), probe + i});
    const std::string words = architecture + ' ' + describe(spec);
    const cache::Name name{jit::key_of(spec, words, jit::settings_digest(jit::common_options)), build};
    folder.write(name, cache::encode({name, words, "registers=168", std::string(32 << 10, 'k')}));
    kernels.emplace_back(std::move(spec), folder.entry_path(name));
  }

  say("lookup of a 32 KiB kernel, median microseconds:");
  int entries = probes;
  for (const int wanted : {100, 100'000}) {
    for (; entries < wanted; ++entries) {
      const cache::Name name{digest(std::to_string(entries)), build};
      folder.write(name, cache::encode({name, {}, {}, "filler"}));
    }
    std::vector<double> disk, memory, by_hand;
    for (int round = 0; round < 31; ++round) {
      jit::KernelStore store({.cache_dir = scratch.path(), .cache_path = {{}}, .on_miss = OnMiss::fail});
      std::vector<std::string> kept(probes);  // As the store keeps them.
      for (int i = 0; i < probes; ++i)
        by_hand.push_back(microseconds_of([&] { kept[i] = read_by_hand(kernels[i].second); }));
      for (std::vector<double>* times : {&disk, &memory}) {
        for (const auto& kernel : kernels)
          times->push_back(microseconds_of([&] { store.get(kernel.first, architecture); }));
      }
    }
    say(text("  {:>6} entries  from memory {:5.2f}  from disk {:5.2f}  reading by hand {:5.2f}  ratio {:.2f}",
             entries, median(memory), median(disk), median(by_hand), median(disk) / median(by_hand)));
  }
}

/// Each way of loading gets a new process with a new context, since the driver remembers what it has loaded.
class WarmStart {
 public:
  explicit WarmStart(const std::string& workload) : rows_(read_workload(workload)) {}

  void measure() const {
    const std::string trouble = Child([&] { return prepare(); }).finish();
    if (!trouble.empty()) return say("warm start: not measured; " + trouble);
    say("warm start, microseconds:");
    for (int round = 0; round < 3; ++round) {
      say("  by hand: read and load   " + Child([&] { return by_hand(); }).finish());
      say("  kstamp: look up and load " + Child([&] { return through_store(); }).finish());
      say("  kstamp: all of select    " + Child([&] { return through_select(); }).finish());
    }
  }

 private:
  Runtime runtime() const { return Runtime({.cache_dir = scratch_ / "cache"}); }

  /// One launch for each kernel that the rows need.
  std::vector<detail::Launch> launches(const Target& target) const {
    std::vector<detail::Launch> distinct;
    std::set<std::string> seen;
    for (const WorkloadRow& row : rows_) {
      detail::Choice choice = detail::first_choice(detail::Access::op(row.problem), target);
      for (detail::Launch& launch : choice.recipe.launches) {
        if (seen.insert(describe(launch.kernel)).second) distinct.push_back(std::move(launch));
      }
    }
    return distinct;
  }

  static std::string summary(const std::vector<double>& times) {
    return text("first {:7.0f}  median of {} later {:6.1f}", times.at(0), times.size() - 1,
                median({times.begin() + 1, times.end()}));
  }

  /// Warms the cache, and writes each cubin to a plain file too.
  std::string prepare() const {
    const Runtime gpu = runtime();
    int number = 0;
    for (const detail::Launch& launch : launches(gpu.target())) {
      const auto binary = detail::Access::state(gpu).store->get(launch.kernel, gpu.target().architecture());
      scratch_.write(text("{}.cubin", number++), binary->cubin);
    }
    say("GPU: " + gpu.target().name);
    return {};
  }

  std::string by_hand() const {
    std::vector<double> times;
    for (const detail::Launch& launch : launches(runtime().target())) {
      const std::string path = scratch_ / text("{}.cubin", times.size());
      times.push_back(microseconds_of([&] {
        const std::string cubin = read_by_hand(path);
        jit::cu::Handle library = nullptr, kernel = nullptr, function = nullptr;
        KSTAMP_CU(cuLibraryLoadData, &library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
        KSTAMP_CU(cuLibraryGetKernel, &kernel, library, launch.kernel.entry.c_str());
        KSTAMP_CU(cuKernelGetFunction, &function, kernel);
      }));
    }
    return summary(times);
  }

  std::string through_store() const {
    const Runtime gpu = runtime();
    const detail::RuntimeState& state = detail::Access::state(gpu);
    std::vector<double> times;
    for (const detail::Launch& launch : launches(gpu.target())) {
      times.push_back(microseconds_of(
          [&] { state.device->load(launch.kernel, launch.shape.shared_bytes, *state.store); }));
    }
    return summary(times);
  }

  /// The first includes making the `Runtime`, but not the context.
  std::string through_select() const {
    jit::cu::Handle context = nullptr;
    KSTAMP_CU(cuDevicePrimaryCtxRetain, &context, 0);
    KSTAMP_CU(cuCtxSetCurrent, context);
    std::optional<Runtime> gpu;
    std::vector<double> times;
    for (const WorkloadRow& row : rows_) {
      times.push_back(
          microseconds_of([&] { Plan::select(gpu ? *gpu : gpu.emplace(runtime()), row.problem); }));
    }
    return text("{}  ({} compiled)", summary(times), gpu.value().counters().compiled);
  }

  TemporaryFolder scratch_;
  std::vector<WorkloadRow> rows_;
};

}  // namespace
}  // namespace kstamp

int main(int argc, char** argv) {
  try {
    // This goes first, since a child's peak memory starts from that of its parent.
    kstamp::measure_warm();
    kstamp::WarmStart(argc > 1 ? argv[1] : "workloads/resnet50.jsonl").measure();
    kstamp::measure_lookups();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
