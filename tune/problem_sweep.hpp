// One problem's sweep, from its first compile to its winner.
#pragma once

#include <map>

#include "jit/thread_pool.hpp"
#include "tune/search.hpp"
#include "tune/worker_process.hpp"

namespace kstamp::tuning {

/// The first `top` candidates, and at least the baselines. 0: all.
std::span<const Candidate> most_promising(const Task& task, std::size_t top);

class ProblemSweep {
 public:
  /// Resumes from the trials in `log`. `number` tells the task from others in the worker.
  ProblemSweep(const SweepContext& context, std::size_t number, const Task& task, const TuneOptions& options,
               TrialLog log, jit::ThreadPool& pool, WorkerProcess& worker);

  /// Runs one candidate that is compiled, and starts to compile the next ones. False if none was ready.
  bool step();
  /// Gives up the candidates that have not run, but for the baselines.
  void cut_short();
  bool is_searching() const { return !pending_.empty(); }
  /// Times the finalists in turn, so that a drift of the GPU's clock favours none, and picks the winner.
  void time_finalists();

  TuneResult result() const;

 private:
  /// Read `binaries` only once the job is done.
  struct Compilation {
    std::shared_ptr<const jit::ThreadPool::Job> job;
    std::shared_ptr<const Binaries> binaries;
  };

  Compilation compile(std::span<const jit::KernelSpec> kernels);
  void compile_next();
  void note(std::size_t candidate, TrialResult trial);
  std::optional<TrialResult> run(std::size_t candidate, bool is_final);
  double cutoff(std::size_t candidate) const;
  std::vector<std::size_t> finalists() const;
  /// Returns false if the sweep was stopped.
  bool time_in_turn(const std::vector<std::size_t>& finalists);

  const SweepContext& context_;
  const std::size_t number_;
  const Task& task_;
  const std::span<const Candidate> candidates_;
  const bool exhaustive_;
  const TrialLog log_;
  jit::ThreadPool& pool_;
  WorkerProcess& worker_;
  Search search_;

  std::vector<Compilation> tools_;
  std::map<std::size_t, Compilation> compilations_;
  std::vector<std::size_t> pending_;
  std::map<std::size_t, TrialResult> trials_;
  std::vector<std::size_t> resumed_;
  std::vector<std::size_t> finalists_;
  std::optional<std::size_t> winner_;
  bool was_cut_ = false;
  bool is_over_ = false;
};

}  // namespace kstamp::tuning
