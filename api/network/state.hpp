// What a `NetworkPlan` holds.
#pragma once

#include "graph/memory.hpp"
#include "kstamp/network_plan.hpp"
#include "plan/access.hpp"
#include "plan/signature.hpp"

namespace kstamp::detail {

/// What `select` makes, and every plan that is prepared from it shares.
struct CompiledNetwork {
  RuntimeState runtime;
  graph::Graph source;  ///< Before the passes, for the reference.
  NetworkOptions options;
  graph::Program program;
  NetworkSchedule schedule{};
  std::vector<Plan> plans{};             ///< By step.
  std::vector<bool> prepares_weights{};  ///< By step: it runs through `Plan::prepare`.
  std::vector<bool> goes_backwards{};    ///< By step: its `Call::backwards`.
  graph::MemoryPlan memory{};
  std::vector<Signature> signatures{};  ///< By argument.
  std::vector<Argument> weights{};
};

/// Selects a plan for each launch, on all cores.
CompiledNetwork compile_network(const Runtime& runtime, const graph::Graph& source,
                                const graph::Options& options, const Preference& preference = {});

struct NetworkPlanState {
  std::shared_ptr<const CompiledNetwork> compiled;
  std::vector<Plan> plans;        ///< By step, prepared where they can be.
  std::byte* prepared = nullptr;  ///< Null until `prepare`.
};

struct NetworkPlanAccess {
  static NetworkPlan plan(NetworkPlanState state) {
    return NetworkPlan(std::make_shared<const NetworkPlanState>(std::move(state)));
  }
  static const CompiledNetwork& compiled(const NetworkPlan& plan) { return *plan.state_->compiled; }
};

}  // namespace kstamp::detail
