// The parent's handle on the worker of one GPU. It starts a new one after each fault or timeout.
#pragma once

#include <chrono>
#include <memory>

#include "tune/child_process.hpp"
#include "tune/sweep.hpp"
#include "tune/trial_log.hpp"

namespace kstamp::tuning {

/// One candidate to run.
struct TrialRequest {
  std::size_t bench = 0;  ///< The task's number.
  const Task* task = nullptr;
  std::size_t candidate = 0;
  Binaries tools{};
  Binaries kernels{};
  bool must_check = true;
  bool must_time = true;
  double cutoff = 0;  ///< In microseconds: a candidate that is slower at a glance is dropped. 0: none is.
};

/// No member waits for the worker, but for `run`.
class WorkerProcess {
 public:
  WorkerProcess(const SweepContext& context, int gpu, const TuneOptions& options);

  int gpu() const { return gpu_; }
  /// It becomes readable when `poll` has something to do. It is -1 where `poll` must start a new worker.
  int socket() const { return process_ ? process_->socket() : -1; }
  bool is_idle() const { return stage_ == Stage::idle; }

  /// For an idle worker.
  void begin(TrialRequest request);
  /// The request that was begun last.
  const TrialRequest& request() const { return request_; }
  /// Answers the worker, and gives the trial's result once there is one. Throws where no worker can start, or
  /// it has another GPU than the context.
  std::optional<TrialResult> poll();
  /// One trial from start to end.
  TrialResult run(TrialRequest request);
  /// Frees a task's tensors, in an idle worker.
  void close(std::size_t bench) const;

 private:
  enum class Stage { starting, idle, opening, referring, loading, running };

  void enter(Stage stage);
  double limit_seconds() const;
  void start();
  void greet();
  std::optional<TrialResult> hear(const Message& message);
  TrialResult finish(TrialResult trial, bool must_restart);

  const SweepContext& context_;
  const int gpu_;
  const Command command_;
  const double timeout_seconds_;
  std::unique_ptr<ChildProcess> process_;
  Stage stage_ = Stage::starting;
  std::chrono::steady_clock::time_point entered_;
  TrialRequest request_;
};

}  // namespace kstamp::tuning
