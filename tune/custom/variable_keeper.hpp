// Undoes what a candidate writes to its `__device__` variables. A kernel that counts its tiles in one would
// otherwise find no work left in any launch but the first.
#pragma once

#include <vector>

#include "ops/custom/state.hpp"

namespace kstamp::detail::custom {

class VariableKeeper {
 public:
  /// Keeps the values that the variables have now.
  VariableKeeper(jit::Device& device, const KernelState& kernel);

  /// Waits for the launches before it, and puts back the values of the variables that they changed.
  void reset();
  bool has_seen_changes() const;
  /// Puts back each variable that `reset` has seen changed, by a kernel, so that it can be part of a graph.
  void restore(const LoadedKernel& copy_bytes, Stream stream) const;

 private:
  struct Kept {
    void* address;
    std::vector<std::byte> values;
    jit::Memory on_device{};  ///< A copy, once it has changed.
  };

  jit::Device& device_;
  std::vector<Kept> kept_;
};

}  // namespace kstamp::detail::custom
