// Binds the steps of a network to the addresses of one call.
#pragma once

#include <array>
#include <span>

#include "api/network/state.hpp"
#include "plan/plan_state.hpp"

namespace kstamp::detail {

struct NetworkLauncher {
  const CompiledNetwork& compiled;
  i64 batch;
  std::span<const Tensor> arguments{};
  std::byte* prepared = nullptr;
  std::byte* scratch = nullptr;  ///< The workspace of a run, or the temporary memory of `prepare`.

  std::byte* address(const graph::Location& location) const {
    if (location.region == graph::Region::argument)
      return static_cast<std::byte*>(const_cast<void*>(arguments[location.offset].data));
    return (location.region == graph::Region::prepared ? prepared : scratch) + location.offset;
  }

  Tensor tensor(const graph::View& view) const {
    Tensor tensor{address(compiled.memory.buffers[view.buffer]) + view.byte_offset(), view.dtype, view.shape,
                  view.strides};
    if (view.is_batched) tensor.shape[0] = view.shape[0] / compiled.program.batching.batch * batch;
    return tensor;
  }

  void launch(const Plan& plan, std::size_t step, Stream stream) {
    const std::vector<graph::View>& views = compiled.program.steps[step].views;
    const auto run_with = [&](Tensor* room) {
      for (std::size_t i = 0; i < views.size(); ++i) room[i] = tensor(views[i]);
      run_plan(plan, stream, {address(compiled.memory.scratch[step]), plan.workspace_size()},
               {room, views.size()}, compiled.goes_backwards[step]);
    };
    if (views.size() <= tensors.size()) return run_with(tensors.data());
    std::array<Tensor, max_slots> many;
    run_with(many.data());
  }

  /// Launches a step's work on weights alone, and returns the plan with which it then runs.
  Plan prepare(std::size_t step, Stream stream) {
    const Plan& plan = compiled.plans[step];
    if (step < compiled.program.first_run_step) launch(plan, step, stream);
    if (!compiled.prepares_weights[step]) return plan;
    std::vector<Tensor> constants;
    for (std::size_t i = 0; i < plan.arguments().size(); ++i) {
      if (plan.arguments()[i].is_constant) constants.push_back(tensor(compiled.program.steps[step].views[i]));
    }
    return plan.prepare(stream, {address(compiled.memory.prepared[step]), plan.prepared_size()}, constants);
  }

  std::array<Tensor, usual_slots> tensors{};
};

}  // namespace kstamp::detail
