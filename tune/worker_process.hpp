// The parent's handle on the worker. It starts a new one after each fault or timeout.
#pragma once

#include <sys/types.h>

#include <functional>

#include "tune/channel.hpp"
#include "tune/sweep.hpp"
#include "tune/trial_log.hpp"

namespace kstamp::tuning {

/// The path of the running program.
std::string own_program();

/// One candidate to run.
struct TrialRequest {
  std::size_t bench = 0;  ///< The task's number.
  const Task& task;
  const Binaries& tools;
  const Setting& setting;
  const Binaries& kernels;
  bool must_check = true;
  double cutoff = 0;  ///< In microseconds: a candidate that is slower at a glance is dropped. 0: none is.
};

class WorkerProcess {
 public:
  /// Starts the worker, and does not wait for it. `should_continue` is asked all through every wait.
  WorkerProcess(const SweepContext& context, const TuneOptions& options,
                std::function<bool()> should_continue);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() { end(); }

  /// Nothing once `should_continue` is false. Throws where no worker can start, or it has another GPU than
  /// the context.
  std::optional<TrialResult> run(const TrialRequest& request);
  /// Frees a task's tensors.
  void close(std::size_t bench) const;

 private:
  enum class Wait { message, timed_out, died, stopped };

  void start();
  /// Kills the worker if it still runs, and says how it ended.
  std::string end();
  Wait wait_for_message(double seconds, Message& message) const;
  bool await_ready();

  const SweepContext& context_;
  const std::vector<std::string> command_;
  const double timeout_seconds_;
  const std::function<bool()> should_continue_;
  pid_t process_ = -1;
  int socket_ = -1;
  bool is_ready_ = false;
};

}  // namespace kstamp::tuning
