// Compiles in child processes. They share no lock inside NVRTC, and a crash of the compiler costs one kernel.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "jit/kernel_store.hpp"
#include "tune/child_process.hpp"

namespace kstamp::tuning {

/// Safe from many threads. It has a process for each thread that compiles at the same time.
class CompilerPool {
 public:
  explicit CompilerPool(Command command) : command_(std::move(command)) {}

  /// For a `KernelStore`. It refers to the pool.
  jit::Compiler compiler();
  /// Makes the compiles under way, and all later ones, throw.
  void cancel() { is_cancelled_ = true; }

 private:
  jit::Built compile(const jit::CompileRequest& request);
  std::unique_ptr<ChildProcess> take_process();
  /// False if the time runs out first.
  bool await(const ChildProcess& process, double seconds) const;

  const Command command_;
  std::atomic<bool> is_cancelled_ = false;
  std::mutex mutex_;
  std::vector<std::unique_ptr<ChildProcess>> idle_;
};

/// The child's side: answers requests on `socket` until it is closed.
void serve_compiles(int socket);

}  // namespace kstamp::tuning
