// The threads that compile kernels.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace kstamp::jit {

/// Jobs start in the order in which they were submitted.
class ThreadPool {
 public:
  struct Job {
    std::function<void()> work{};
    std::exception_ptr error{};  ///< What `work` threw. Read it only once the job is done.
    std::atomic<bool> is_done = false;
  };

  /// Starts as many of the threads as the system allows. With none, `submit` does the work itself.
  explicit ThreadPool(std::size_t threads);
  /// Waits for the jobs that have started, and drops the others.
  ~ThreadPool();

  /// A job that the caller lets go of before its turn is skipped.
  [[nodiscard]] std::shared_ptr<const Job> submit(std::function<void()> work);
  /// Returns early if any job has ended since the last call.
  void wait_for_any(std::chrono::milliseconds timeout);

 private:
  void serve();
  void run(Job& job);

  std::mutex mutex_;
  std::condition_variable submitted_;
  std::condition_variable finished_;
  std::deque<std::weak_ptr<Job>> waiting_;
  bool has_finished_job_ = false;
  bool is_closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace kstamp::jit
