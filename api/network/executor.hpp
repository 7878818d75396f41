// Runs a network whose weights are among its arguments, as PyTorch holds them, with little work on the host.
#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <span>

#include "api/network/launcher.hpp"

namespace kstamp::detail {

/// The caller vouches that its tensors are what the network's arguments describe, and that nothing overlaps.
/// Memory is aligned to 256 bytes.
class Executor {
 public:
  explicit Executor(CompiledNetwork compiled);

  const CompiledNetwork& compiled() const { return compiled_; }

  /// For weights that do not change: call it once, before `run`, and keep `prepared` and the weights as they
  /// are. `tensors` needs no outputs. It waits for the GPU, so that a run may take any stream.
  void prepare(Stream stream, std::byte* prepared, std::byte* temporary, std::span<const Tensor> tensors);

  /// Most of the launches become one CUDA graph once the weights and the workspace keep their addresses. It
  /// is safe from many threads, and in the caller's own capture.
  void run(Stream stream, std::byte* workspace, std::span<const Tensor> tensors);

 private:
  using Replay = std::function<void(Stream)>;
  struct Recording {
    std::vector<const void*> addresses;
    std::size_t calls = 0;
    Replay replay{};
  };

  void launch(NetworkLauncher& launcher, std::size_t first, std::size_t end, Stream stream) const;
  Replay replay_for(NetworkLauncher& launcher, const jit::Device& device);

  CompiledNetwork compiled_;
  std::vector<Plan> plans_;
  std::byte* prepared_ = nullptr;
  /// The longest run of steps that touch no argument but weights, and the weights that those read.
  std::size_t first_inner_ = 0, end_inner_ = 0;
  std::vector<std::size_t> inner_weights_;

  std::mutex mutex_;
  std::list<Recording> recordings_;  ///< The latest first.
  std::size_t calls_to_record_ = 2;
};

}  // namespace kstamp::detail
