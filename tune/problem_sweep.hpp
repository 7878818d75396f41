// One problem's sweep, from its first compile to its winner. It hands out trials, and never waits.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "jit/thread_pool.hpp"
#include "tune/search.hpp"
#include "tune/worker_process.hpp"

namespace kstamp::tuning {

/// The first `top` candidates, and at least the baselines. 0: all.
std::span<const Candidate> most_promising(const Task& task, std::size_t top);

/// Where kernels are compiled. Each of the pool's threads waits for one compile.
struct Compilers {
  jit::ThreadPool& pool;
  std::size_t threads;
  jit::Compiler compile;
};

class ProblemSweep {
 public:
  /// Resumes from the trials in `log`. `number` tells the task from others in a worker.
  ProblemSweep(const SweepContext& context, std::size_t number, const Task& task, const TuneOptions& options,
               TrialLog log, const Compilers& compilers);

  /// Takes note of finished compiles, starts further ones, and moves on from the search to the final rounds.
  void advance();
  /// A trial that this GPU can run now. Its result goes to `report`.
  std::optional<TrialRequest> next(int gpu);
  /// A trial that blames the problem is handed out again.
  void report(const TrialRequest& request, TrialResult trial);
  /// Gives up the candidates that have not run, but for the baselines.
  void cut_short();
  /// For a GPU that runs no more trials.
  void forget(int gpu);
  /// Ends the sweep with no winner.
  void give_up(const Error& error) { error_ = error; }

  bool is_done() const { return is_done_; }
  bool is_in_finals() const { return finals_.has_value(); }
  /// How many candidates have an outcome, less those that were resumed.
  std::size_t new_trials() const { return order_.size() - resumed_; }
  /// Sets the members that are about one problem.
  void describe(TuneProgress& progress) const;
  TuneResult result() const;

 private:
  /// Read `binaries` only once the job is done.
  struct Compilation {
    std::shared_ptr<const jit::ThreadPool::Job> job;
    std::shared_ptr<const Binaries> binaries;
  };

  /// The finalists are timed in turn, so that a drift of the clock favours none, and on one GPU.
  struct Finals {
    std::deque<std::size_t> turns{};
    std::map<std::size_t, std::vector<double>> times{};
    std::optional<int> gpu{};
  };

  Compilation compile(std::span<const jit::KernelSpec> kernels);
  void propose();
  void settle_failed_compiles();
  void plan_finals();
  void report_final(std::size_t candidate, TrialResult trial);
  void note(std::size_t candidate, TrialResult trial);
  bool is_compiled(std::size_t candidate) const;
  double cutoff(std::size_t candidate) const;
  std::vector<std::size_t> finalists() const;

  const SweepContext& context_;
  const std::size_t number_;
  const Task& task_;
  const std::span<const Candidate> candidates_;
  const bool exhaustive_;
  const TrialLog log_;
  const Compilers& compilers_;
  Search search_;

  std::vector<Compilation> tools_;
  std::map<std::size_t, Compilation> compilations_;
  std::vector<std::size_t> pending_;  ///< Proposed, and not begun.
  std::set<std::size_t> running_;
  std::map<std::size_t, TrialResult> trials_;
  std::map<std::size_t, std::size_t> order_;  ///< By candidate. Those that were resumed come first.
  std::map<std::size_t, double> ended_at_;
  std::size_t resumed_ = 0;
  std::optional<Finals> finals_;
  std::vector<std::size_t> finalists_;
  std::optional<std::size_t> winner_;
  std::optional<Error> error_;
  bool is_searching_ = true;
  bool was_cut_ = false;
  bool has_verdict_ = false;  ///< It has a winner, or knows that there is none.
  bool is_done_ = false;
};

}  // namespace kstamp::tuning
