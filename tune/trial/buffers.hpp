// Device tensors for trials, and the kernels that fill and compare them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "plan/plan_state.hpp"
#include "templates/check/expected.cuh"
#include "templates/check/view.cuh"
#include "tune/trial/guarded_memory.hpp"

namespace kstamp::detail {

/// A tensor inside a poisoned allocation: NaN for floats, and a huge negative number for integers.
struct Buffer : GuardedMemory {
  Tensor tensor{};

  Workspace as_workspace(std::size_t lent) const { return {data, lent}; }
};

/// A plan that can run on a trial's buffers. It is the one under trial, unless that was prepared with the
/// caller's weights; then it is prepared again, with the trial's own, into `prepared`.
struct TrialPlan {
  Plan plan;
  Buffer prepared{};
};

struct TrialOptions {
  std::uint64_t seed = 0;
  /// Smaller sizes than the descriptor's bounds. Derived ones are worked out again.
  std::optional<Sizes> sizes{};
  /// Changes or replaces the op's own sample of an input. Values given here also replace its sampler.
  std::function<void(std::size_t slot, Sample& sample)> edit_sample{};
  /// Ends each input with its allocation, for a memory checker to watch, in place of a poisoned guard.
  bool tight_inputs = false;
};

class TensorTools {
 public:
  explicit TensorTools(const PlanState& plan);
  /// What the constructor loads, for a caller that compiles ahead.
  static std::vector<jit::KernelSpec> kernels();

  jit::Device& device() const { return device_; }

  /// Every argument of the op by slot: inputs sampled, outputs poisoned. With `least_aligned`, no address is
  /// better aligned than the descriptor promises.
  std::vector<Buffer> make_arguments(const Op& op, const Sizes& sizes, const TrialOptions& options,
                                     bool least_aligned) const;
  Buffer make_workspace(std::size_t bytes) const;
  TrialPlan plan_for(const Plan& plan, const std::vector<Buffer>& arguments) const;

  /// `probe` is the row-major index of an element whose value is wanted.
  Findings compare(const Tensor& tensor, const Expected* expected, i64 probe = -1) const;
  /// Poisons the tensor again, and counts the bytes around and between its elements that were not poison.
  std::uint64_t reset(const Buffer& buffer) const;

 private:
  Buffer allocate(Tensor tensor, std::size_t before, std::size_t after) const;
  void fill(const Tensor& tensor, const Sample& sample, std::uint64_t seed) const;
  template <class... Parameters>
  Findings collect(const LoadedKernel& kernel, i64 count, Parameters... parameters) const;

  RuntimeState runtime_;
  jit::Device& device_;
  LoadedKernel fill_;
  LoadedKernel compare_;
  LoadedKernel count_stray_;
  jit::Memory findings_;
};

/// For a tensor that has strides.
TensorView view_of(const Tensor& tensor);

/// The used slots' tensors, as `Plan::run` takes them.
std::vector<Tensor> tensors_of(const std::vector<Buffer>& buffers);

}  // namespace kstamp::detail
