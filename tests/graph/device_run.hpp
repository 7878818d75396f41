// A network's memory on a device, as a caller would hold it.
#pragma once

#include "graph/staging.hpp"
#include "plan/access.hpp"

namespace kstamp::test {

struct DeviceRun {
  DeviceRun(const Runtime& runtime, const NetworkPlan& selected, const Weights& weights = {})
      : staging(detail::Access::state(runtime)),
        prepared(lend(selected.prepared_size())),
        plan(selected.prepare(prepared, weights)),
        workspace(lend(plan.workspace_size())) {
    for (const Argument& argument : plan.arguments())
      tensors.push_back({lend(argument.bytes).data, argument.dtype, argument.shape, argument.strides});
    const std::vector<HostTensor> inputs = graph::complete_inputs(plan.arguments(), {}, 0);
    for (std::size_t i = 0; i < inputs.size(); ++i) staging.upload(tensors[i], inputs[i]);
  }

  /// Memory that starts as NaN.
  Workspace lend(std::size_t bytes) {
    memory.push_back(staging.device().allocate(bytes));
    staging.device().fill(memory.back().get(), 0xff, bytes);
    return {memory.back().get(), bytes};
  }

  void run() const { plan.run(nullptr, workspace, tensors); }

  graph::Staging staging;
  std::vector<jit::Memory> memory;
  Workspace prepared;
  NetworkPlan plan;
  Workspace workspace;
  std::vector<Tensor> tensors;
};

}  // namespace kstamp::test
