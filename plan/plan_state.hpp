// What a plan holds, and how one is made from a choice.
#pragma once

#include <memory>
#include <vector>

#include "plan/access.hpp"
#include "plan/select.hpp"

namespace kstamp::detail {

/// A launch, ready to go.
struct Step {
  /// Compiles the kernel if need be, and loads it where the runtime has a device.
  Step(const RuntimeState& runtime, Launch planned);

  /// Binds a call at the plan's largest sizes, so that what cannot be launched fails here and not in `run`.
  void prepare(const jit::Device& device, const Sizes& bounds);
  void run(const jit::Device& device, const Call& call, Stream stream) const;

  Launch launch;
  KernelInfo info;
  std::shared_ptr<const jit::Kernel> kernel;
  mutable std::vector<MapMemo> maps;
};

struct PlanState {
  RuntimeState runtime;
  Problem problem;
  Sku sku;
  PrecisionGuarantee precision;
  std::size_t workspace_bytes = 0;
  std::vector<Step> steps{};
  ChosenBy chosen_by = ChosenBy::cost_model;

  /// Throws `no_device` for a plan made for a named target.
  jit::Device& device() const;
};

Plan make_plan(const Runtime& runtime, const Problem& problem, Choice choice);

}  // namespace kstamp::detail
