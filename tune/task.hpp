// The seam between the tuner and whatever it tunes. The parent process describes a problem as a `Task`, and
// the worker process turns its job text into a `Bench`.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "jit/device.hpp"
#include "plan/setting.hpp"

namespace kstamp::tuning {

struct Candidate {
  Setting setting{};
  double estimate = 0;  ///< In microseconds. 0: unknown.
  /// The parent compiles these, and the worker's `KernelStore` then has them.
  std::vector<jit::KernelSpec> kernels{};
};

struct Task {
  /// The record's key: a JSON object. It holds nothing that changes with the compiler or the machine.
  std::string key{};
  /// The name of a `JobKind`, and what its `open` gets: any bytes, of any length.
  std::string kind{};
  std::string job{};
  /// The default first, then the most promising.
  std::vector<Candidate> candidates{};
  /// So many of the first candidates are always timed, and are finalists: the default, and an earlier winner.
  std::size_t baselines = 1;
  /// What the bench itself loads, such as the reference. It is compiled ahead too.
  std::vector<jit::KernelSpec> tools{};
  /// A second key under which the winner is recorded, or empty.
  std::string alias{};
};

/// One problem's tensors and reference, in the worker. A bench on which a candidate was wrong is thrown away.
class Bench {
 public:
  virtual ~Bench() = default;

  /// Makes this the candidate that the calls below run, and does all slow work that they need, such as the
  /// reference. It must not launch the candidate: the clock for an endless one starts when it returns.
  virtual void load(const Setting& setting) = 0;
  /// Runs it on a poisoned output, and says what is wrong; empty if it is right. A fault throws `Error`.
  virtual std::string check() = 0;
  /// The microseconds of one call.
  virtual double time() = 0;
  /// A cheaper, rough `time`, by which a clear loser is dropped. 0 where there is none.
  virtual double glance() { return 0; }
};

/// The worker's GPU and kernels, which its benches share.
struct WorkerContext {
  std::shared_ptr<jit::Device> device;
  std::shared_ptr<jit::KernelStore> store;
  /// A bench that runs a user's kernel as it opens calls this first, so that the timeout applies.
  std::function<void()> start_clock = [] {};
};

/// api/worker.cpp lists the kinds.
struct JobKind {
  std::string_view name;
  std::unique_ptr<Bench> (*open)(const WorkerContext& context, const std::string& job);
};

}  // namespace kstamp::tuning
