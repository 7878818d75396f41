#include "jit/thread_pool.hpp"

#include <system_error>
#include <utility>

namespace kstamp::jit {

ThreadPool::ThreadPool(std::size_t threads) {
  try {
    while (threads_.size() < threads) threads_.emplace_back([this] { serve(); });
  } catch (const std::system_error&) {
    // The threads that did start share the work.
  }
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  submitted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::shared_ptr<const ThreadPool::Job> ThreadPool::submit(std::function<void()> work) {
  const auto job = std::make_shared<Job>();
  job->work = std::move(work);
  if (threads_.empty()) {
    run(*job);
    return job;
  }
  const std::lock_guard lock(mutex_);
  waiting_.push_back(job);
  submitted_.notify_one();
  return job;
}

void ThreadPool::wait_for_any(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  finished_.wait_for(lock, timeout, [&] { return std::exchange(has_finished_job_, false); });
}

void ThreadPool::serve() {
  for (;;) {
    std::unique_lock lock(mutex_);
    submitted_.wait(lock, [&] { return is_closing_ || !waiting_.empty(); });
    if (is_closing_) return;
    const std::shared_ptr<Job> job = waiting_.front().lock();
    waiting_.pop_front();
    lock.unlock();
    if (job) run(*job);
  }
}

void ThreadPool::run(Job& job) {
  try {
    job.work();
  } catch (...) {
    job.error = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  job.is_done = has_finished_job_ = true;
  finished_.notify_one();
}

}  // namespace kstamp::jit
