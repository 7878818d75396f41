// What a plan holds, and how one is made from a choice.
#pragma once

#include <memory>
#include <vector>

#include "plan/choice.hpp"
#include "plan/loaded_kernel.hpp"

namespace kstamp::detail {

/// One launch of a recipe, with its kernel loaded.
struct Step {
  Step(const RuntimeState& runtime, Launch planned)
      : launch(std::move(planned)), kernel(runtime, launch.kernel, launch.shape.shared_bytes) {}
  Step(Launch planned, LoadedKernel loaded) : launch(std::move(planned)), kernel(std::move(loaded)) {}

  /// Binds a call at the plan's largest sizes, so that what cannot be launched fails here and not in `run`.
  /// That also counts the tensor maps to keep.
  void bind_largest_call(const jit::Device& device, const Sizes& bounds);

  void run(const jit::Device& device, const Call& call, Stream stream) const {
    Binding binding(device, maps);
    launch.bind(call, binding);
    kernel.launch(binding.grid(), launch.shape, binding.parameters(), stream);
  }

  KernelInfo info() const;

  Launch launch;
  LoadedKernel kernel;
  mutable std::vector<MapMemo> maps{};
};

struct PlanState {
  RuntimeState runtime;
  Problem problem;
  Sku sku;
  PrecisionGuarantee precision;
  ChosenBy chosen_by = ChosenBy::cost_model;
  /// The recipe's, with no room to align them in.
  std::size_t prepared_bytes = 0, scratch_bytes = 0;
  /// What the caller lends to `run`.
  std::size_t workspace_bytes = 0;
  std::vector<Step> steps{};

  /// Set in a plan that `prepare` returned: the plan with the steps of both stages, and the call that
  /// prepared it.
  std::shared_ptr<const PlanState> unprepared{};
  Call preparation{};
};

Plan make_plan(const Runtime& runtime, const Problem& problem, Choice choice);

/// The plan of the run stage alone, once `preparation` has been launched.
Plan make_prepared_plan(std::shared_ptr<const PlanState> unprepared, const Call& preparation);

/// `Plan::run`, with a choice of `Call::backwards`.
void run_plan(const Plan& plan, Stream stream, Workspace workspace, std::span<const Tensor> tensors,
              bool backwards);

}  // namespace kstamp::detail
