#include "plan/plan_state.hpp"

namespace kstamp::detail {

void Step::bind_largest_call(const jit::Device& device, const Sizes& bounds) {
  alignas(workspace_alignment) static std::byte stand_in;  // Its address is encoded, and never read.
  Call call{.sizes = bounds, .workspace = &stand_in, .prepared = &stand_in};
  call.data.fill(&stand_in);
  Binding binding(device, {});
  launch.bind(call, binding);
  maps = std::vector<MapMemo>(binding.maps());
}

KernelInfo Step::info() const {
  KernelInfo info = kernel.info();
  info.threads = static_cast<int>(launch.shape.block.count());
  info.shared_bytes += static_cast<int>(launch.shape.shared_bytes);
  return info;
}

Plan make_plan(const Runtime& runtime, const Problem& problem, Choice choice) {
  const Op& op = Access::op(problem);
  Recipe& recipe = choice.recipe;
  auto plan = std::make_shared<PlanState>(PlanState{Access::state(runtime), problem, op.sku(),
                                                    recipe.precision, choice.chosen_by, recipe.prepared_bytes,
                                                    recipe.workspace_bytes, workspace_to_lend(recipe)});
  plan->sku.architecture = plan->runtime.target.architecture();
  plan->sku.strategy = std::move(choice.strategy);
  plan->sku.tile.merge(choice.tile);
  for (Launch& launch : recipe.launches) {
    Step& step = plan->steps.emplace_back(plan->runtime, std::move(launch));
    if (plan->runtime.device) step.bind_largest_call(*plan->runtime.device, op.signature().bounds());
  }
  return Access::plan(std::move(plan));
}

Plan make_prepared_plan(std::shared_ptr<const PlanState> unprepared, const Call& preparation) {
  const PlanState& whole = *unprepared;
  auto plan = std::make_shared<PlanState>(
      PlanState{whole.runtime, whole.problem, whole.sku, whole.precision, whole.chosen_by,
                whole.prepared_bytes, whole.scratch_bytes, with_room_to_align(whole.scratch_bytes)});
  for (const Step& step : whole.steps) {
    if (!overlap(step.launch.stage, Stage::run)) continue;
    // Tensor maps of its own keep the address of this plan's weights.
    plan->steps.emplace_back(step.launch, step.kernel).maps = std::vector<MapMemo>(step.maps.size());
  }
  plan->unprepared = std::move(unprepared);
  plan->preparation = preparation;
  return Access::plan(std::move(plan));
}

}  // namespace kstamp::detail
