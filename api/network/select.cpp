// From a network to its plans, and what a `NetworkPlan` tells.
#include <algorithm>
#include <map>
#include <set>

#include "api/network.hpp"
#include "api/network/state.hpp"
#include "base/json.hpp"
#include "graph/arguments.hpp"
#include "kstamp/select_each.hpp"
#include "plan/plan_state.hpp"

namespace kstamp {
namespace detail {
namespace {

NetworkSchedule schedule_of(const graph::Program& program) {
  const graph::MemoryPlan memory =
      graph::plan_memory(program, std::vector<graph::StepNeeds>(program.steps.size()));
  NetworkSchedule schedule{
      .arguments = program.arguments, .arena_bytes = memory.workspace_bytes, .live_bytes = memory.live_bytes};
  for (const graph::ProgramStep& step : program.steps) schedule.launches.push_back(step.launch);
  return schedule;
}

/// Selects each distinct problem once.
std::vector<Plan> select_launches(const Runtime& runtime, const std::vector<NetworkLaunch>& launches,
                                  const Preference& preference) {
  std::map<std::string, std::size_t> index_of_row;
  std::vector<Problem> problems;
  std::vector<std::size_t> indices;
  for (const NetworkLaunch& launch : launches) {
    const auto [entry, is_new] = index_of_row.try_emplace(launch.problem.to_json(), problems.size());
    if (is_new) problems.push_back(launch.problem);
    indices.push_back(entry->second);
  }
  std::vector<Selection> selections(problems.size());
  const auto keep = [&](Selection selection) {
    Selection& kept = selections[selection.index];
    kept = std::move(selection);
    return kept.plan.has_value();
  };
  select_each(runtime, problems, keep, preference);

  std::vector<Plan> plans;
  for (std::size_t i = 0; i < launches.size(); ++i) {
    const Selection& selection = selections[indices[i]];
    if (selection.error)
      fail(selection.error->kind(), "node {}: {}", json::excerpt(launches[i].nodes[0]),
           selection.error->what());
    if (selection.plan) plans.push_back(*selection.plan);
  }
  return plans;
}

bool has_constant_weights(const graph::Program& program, const graph::ProgramStep& step) {
  const std::vector<Argument>& arguments = step.launch.problem.arguments();
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].is_constant && !program.buffers[step.views[i].buffer].is_constant) return false;
  }
  return !step.launch.prepares && !program.weights_change;
}

void plan_network_memory(CompiledNetwork& compiled) {
  std::vector<graph::StepNeeds> needs;
  for (std::size_t i = 0; i < compiled.plans.size(); ++i) {
    const Plan& plan = compiled.plans[i];
    const bool prepares =
        plan.prepared_size() > 0 && has_constant_weights(compiled.program, compiled.program.steps[i]);
    compiled.prepares_weights.push_back(prepares);
    needs.push_back(prepares ? graph::StepNeeds{with_room_to_align(Access::state(plan).scratch_bytes),
                                                plan.prepared_size()}
                             : graph::StepNeeds{plan.workspace_size()});
  }
  compiled.memory = graph::plan_memory(compiled.program, needs);
}

/// A step leaves the L2 cache with the images that it took last, so the next one starts there if it can.
std::vector<bool> choose_directions(const CompiledNetwork& compiled) {
  constexpr std::size_t least_bytes = 8 << 20;  // A smaller step leaves most of the cache as it was.
  std::vector<bool> directions(compiled.plans.size());
  bool last_went_backwards = true;
  for (std::size_t i = compiled.program.first_run_step; i < directions.size(); ++i) {
    std::size_t bytes = 0;
    for (const Argument& argument : compiled.plans[i].arguments())
      bytes += argument.is_constant ? 0 : argument.bytes;
    if (bytes < least_bytes) continue;
    const bool can = std::ranges::any_of(Access::state(compiled.plans[i]).steps,
                                         [](const Step& step) { return step.launch.can_go_backwards; });
    directions[i] = last_went_backwards = can && !last_went_backwards;
  }
  return directions;
}

std::vector<Argument> replaceable_weights(const graph::Graph& graph) {
  const std::set<std::string_view> compiled(graph.compiled_weights.begin(), graph.compiled_weights.end());
  std::vector<Argument> weights;
  for (graph::Id id = 0; id < graph.size(); ++id) {
    const auto* weight = graph[id].as<graph::Weight>();
    if (weight == nullptr || !weight->replaceable || compiled.contains(graph[id].name)) continue;
    const Dims strides = dense_strides(weight->shape);
    const std::size_t bytes = static_cast<std::size_t>(element_count(weight->shape)) * size_of(weight->dtype);
    weights.push_back(
        {graph[id].name, weight->dtype, weight->shape, strides, strides, 1, false, bytes, true});
  }
  return weights;
}

}  // namespace

CompiledNetwork compile_network(const Runtime& runtime, const graph::Graph& source,
                                const graph::Options& options, const Preference& preference) {
  graph::Options limited = options;
  if (preference.max_workspace) limited.makes_prologues = false;
  CompiledNetwork compiled{Access::state(runtime), source, options.network, graph::compile(source, limited)};
  compiled.schedule = schedule_of(compiled.program);
  compiled.plans = select_launches(runtime, compiled.schedule.launches, preference);
  plan_network_memory(compiled);
  compiled.goes_backwards = choose_directions(compiled);
  for (const Argument& argument : compiled.program.arguments)
    compiled.signatures.push_back(graph::signature_of(argument, {argument.strides, argument.align}));
  compiled.weights = replaceable_weights(compiled.program.graph);
  return compiled;
}

}  // namespace detail

NetworkSchedule schedule(const Network& network, const NetworkOptions& options) {
  return detail::schedule_of(graph::compile(detail::NetworkAccess::graph(network), {options}));
}

NetworkPlan NetworkPlan::select(const Runtime& runtime, const Network& network, const NetworkOptions& options,
                                const Preference& preference) {
  if (!preference.strategy.empty()) {
    fail(ErrorKind::invalid_problem,
         "the strategy {} cannot be forced on a network, whose ops have different ones",
         json::excerpt(preference.strategy));
  }
  const auto compiled = std::make_shared<const detail::CompiledNetwork>(
      detail::compile_network(runtime, detail::NetworkAccess::graph(network), {options}, preference));
  return detail::NetworkPlanAccess::plan({compiled, compiled->plans});
}

const std::vector<Argument>& NetworkPlan::arguments() const { return state_->compiled->program.arguments; }
const std::vector<Argument>& NetworkPlan::weights() const { return state_->compiled->weights; }
const NetworkSchedule& NetworkPlan::schedule() const { return state_->compiled->schedule; }
const std::vector<Plan>& NetworkPlan::plans() const { return state_->plans; }

std::size_t NetworkPlan::prepared_size() const {
  return detail::with_room_to_align(state_->compiled->memory.prepared_bytes);
}
std::size_t NetworkPlan::workspace_size() const {
  return detail::with_room_to_align(state_->compiled->memory.workspace_bytes);
}

}  // namespace kstamp
