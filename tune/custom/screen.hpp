// A first check of a user's buffers on the GPU, since copying them to the host takes longer than timing a
// kernel.
#pragma once

#include "plan/loaded_kernel.hpp"
#include "tune/custom/job.hpp"
#include "tune/trial/guarded_memory.hpp"

namespace kstamp::detail::custom {

jit::KernelSpec screen_kernel();

class Screen {
 public:
  Screen(const RuntimeState& runtime, jit::Device& device);

  /// What the argument's buffer should hold after a call, guards included. It is empty for a buffer so large
  /// that a copy might not fit.
  GuardedMemory wanted_of(const JobArgument& argument, const GuardedMemory& buffer) const;
  /// True only if the host would find no fault. Otherwise the host must look.
  bool passes(const JobArgument& argument, const GuardedMemory& buffer, const GuardedMemory& wanted) const;

 private:
  jit::Device& device_;
  LoadedKernel kernel_;
  jit::Memory is_doubtful_;
};

}  // namespace kstamp::detail::custom
