// The trials of one problem, written down as they end, so that an interrupted sweep resumes.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "tune/task.hpp"

namespace kstamp::tuning {

/// What the worker found out about one candidate.
struct TrialResult {
  Trial::Outcome outcome = Trial::Outcome::timed;
  double microseconds = 0;
  std::string message{};
  int spill_bytes = 0;
  std::optional<double> final_microseconds{};
  /// It failed before the candidate was loaded, so it says nothing of the candidate.
  bool blames_problem = false;

  std::string problem_fault() const { return "its tensors or its reference failed: " + message; }
  bool is_right() const { return outcome == Trial::Outcome::timed || outcome == Trial::Outcome::dropped; }
};

/// A file in the cache's `sweeps` folder. Where that cannot be written, the log warns once and keeps nothing.
class TrialLog {
 public:
  /// `conditions` is whatever else the results depend on, such as the GPU.
  TrialLog(jit::KernelStore& store, const Task& task, const std::string& conditions);

  /// From an earlier run of the same kernels.
  std::optional<TrialResult> find(const Candidate& candidate) const;
  void add(const Candidate& candidate, const TrialResult& trial) const;
  /// Empty where there is no cache folder.
  const std::string& path() const { return path_; }

  /// Deletes the logs of sweeps that were given up: their times no longer describe the machine.
  static void remove_stale(const jit::KernelStore& store);

 private:
  jit::KernelStore& store_;
  std::string path_;
  std::map<std::string, TrialResult> earlier_;
};

}  // namespace kstamp::tuning
