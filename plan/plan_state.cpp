#include "plan/plan_state.hpp"

namespace kstamp::detail {

Step::Step(const RuntimeState& runtime, Launch planned) : launch(std::move(planned)) {
  const jit::LaunchShape& shape = launch.shape;
  if (runtime.device) kernel = runtime.device->load(launch.kernel, shape.shared_bytes, *runtime.store);
  info.template_name = launch.kernel.source->main.name;
  info.threads = static_cast<int>(shape.block.count());
  info.shared_bytes = static_cast<int>(shape.shared_bytes);
  if (const auto binary =
          kernel ? kernel->binary() : runtime.store->get(launch.kernel, runtime.target.architecture())) {
    info.key = binary->key.hex();
    info.registers = binary->registers;
    info.shared_bytes += binary->static_shared_bytes;
    info.spill_bytes = binary->spill_bytes;
  }
}

void Step::prepare(const jit::Device& device, const Sizes& bounds) {
  alignas(workspace_alignment) static std::byte stand_in;  // Its address is encoded, and never read.
  Call call{.sizes = bounds, .workspace = &stand_in};
  call.data.fill(&stand_in);
  Binding binding(device, {});
  launch.bind(call, binding);
  maps = std::vector<MapMemo>(binding.maps());
}

void Step::run(const jit::Device& device, const Call& call, Stream stream) const {
  Binding binding(device, maps);
  launch.bind(call, binding);
  if (binding.grid().count() > 0) kernel->launch(binding.grid(), launch.shape, binding.parameters(), stream);
}

jit::Device& PlanState::device() const {
  if (!runtime.device) {
    fail(ErrorKind::no_device,
         "this plan was made for the named target {}, so it cannot run. Select it with a Runtime that has no "
         "target set.",
         runtime.target.name);
  }
  return *runtime.device;
}

Plan make_plan(const Runtime& runtime, const Problem& problem, Choice choice) {
  const Op& op = Access::op(problem);
  auto state = std::make_shared<PlanState>(PlanState{
      Access::state(runtime), problem, op.sku(), choice.recipe.precision, workspace_to_lend(choice.recipe)});
  state->sku.architecture = runtime.target().architecture();
  state->sku.strategy = std::move(choice.strategy);
  state->sku.tile = std::move(choice.tile);
  state->chosen_by = choice.chosen_by;
  for (Launch& launch : choice.recipe.launches) {
    Step& step = state->steps.emplace_back(state->runtime, std::move(launch));
    if (state->runtime.device) step.prepare(*state->runtime.device, op.signature().bounds());
  }
  return Access::plan(std::move(state));
}

}  // namespace kstamp::detail
