// Checking and timing any number of plans for one problem, on buffers that are made once.
#pragma once

#include "kstamp/trial.hpp"
#include "tune/trial/buffers.hpp"

namespace kstamp::detail {

class Checker {
 public:
  /// For `plan`, and any other plan of the same problem and runtime.
  explicit Checker(Plan plan, const TrialOptions& options = {});

  /// Runs the reference for `plan` if it has not run, and waits for it. `check` does so too.
  void await_reference(const Plan& plan);
  CheckResult check(const Plan& plan);
  /// What the reference wants in an output, in row-major order. Call it after `check`.
  std::vector<Expected> expected(std::size_t slot) const;

 private:
  void run_reference(const PrecisionGuarantee& precision);
  /// Returns the outputs' checksum, and records a fault in `result`.
  std::uint64_t run_and_compare(const Plan& plan, bool backwards, CheckResult& result) const;
  std::string describe_fault(std::size_t slot, const Findings& findings) const;
  const Expected* wanted(std::size_t slot) const {
    return reinterpret_cast<const Expected*>(expected_[slot].get());
  }

  Plan first_;
  const Op& op_;
  TensorTools tools_;
  Sizes sizes_;
  std::vector<Buffer> buffers_;
  std::array<jit::Memory, max_slots> expected_{};
  std::optional<Math> reference_math_{};
};

class Stopwatch {
 public:
  /// For `plan`, and any other plan of the same problem and runtime.
  explicit Stopwatch(Plan plan);

  /// `seconds` is as for `Device::time_graph`.
  Timing measure(const Plan& plan, double seconds = jit::no_hurry) const;
  /// The microseconds of a call on one set of tensors, which may stay in the L2 cache. Quick, and rough.
  double glance(const Plan& plan) const;

 private:
  double time_sets(const Plan& plan, std::size_t count, double seconds) const;

  Plan first_;
  TensorTools tools_;
  std::vector<std::vector<Buffer>> sets_;
};

}  // namespace kstamp::detail
