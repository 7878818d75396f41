// Running, checking and timing a network on buffers of its own.
#include <algorithm>

#include "api/network/state.hpp"
#include "graph/reference.hpp"
#include "plan/op.hpp"
#include "tune/trial/guarded_memory.hpp"
#include "tune/trial/timing.hpp"

namespace kstamp {
namespace detail {
namespace {

/// A prepared plan with its inputs on the GPU. All its memory starts as NaN, between guards.
class NetworkTrial {
 public:
  NetworkTrial(const NetworkPlan& plan, const HostTensors& given, std::uint64_t seed)
      : inputs_(graph::complete_inputs(plan.arguments(), given, seed)),
        staging_(NetworkPlanAccess::compiled(plan).runtime),
        plan_(plan.prepare(lend(plan.prepared_size()))),
        workspace_(lend(plan.workspace_size())) {
    for (const Argument& argument : plan.arguments())
      tensors_.push_back(
          {lend(argument.bytes).data, argument.dtype, argument.shape, argument.strides, argument.bytes});
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      staging_.upload(tensors_[i], inputs_[i]);
      // Elements that share an address, as with a stride of 0, now have one value.
      inputs_[i] = staging_.download(tensors_[i], tensors_[i].dtype);
    }
  }

  const std::vector<HostTensor>& inputs() const { return inputs_; }
  jit::Device& device() const { return staging_.device(); }
  void launch(Stream stream) const { plan_.run(stream, workspace_, tensors_); }

  /// The outputs of one run, by default in their own types.
  std::vector<HostTensor> run(std::optional<DType> dtype = {}) const {
    launch(nullptr);
    std::vector<HostTensor> outputs;
    for (std::size_t i = inputs_.size(); i < tensors_.size(); ++i)
      outputs.push_back(staging_.download(tensors_[i], dtype.value_or(tensors_[i].dtype)));
    return outputs;
  }

  bool has_intact_guards() const {
    std::vector<std::uint8_t> guard(guard_bytes);
    return std::ranges::all_of(memory_, [&](const GuardedMemory& memory) {
      return std::ranges::all_of(std::array{memory.memory.get(), memory.data + memory.used},
                                 [&](const std::byte* start) {
                                   device().download(guard.data(), start, guard.size());
                                   return std::ranges::count(guard, memory.poison) == std::ssize(guard);
                                 });
    });
  }

 private:
  static constexpr std::size_t guard_bytes = 1024;

  Workspace lend(std::size_t bytes) {
    return {memory_.emplace_back(device(), guard_bytes, bytes, guard_bytes).data, bytes};
  }

  std::vector<HostTensor> inputs_;
  graph::Staging staging_;
  std::vector<GuardedMemory> memory_;
  NetworkPlan plan_;
  Workspace workspace_;
  std::vector<Tensor> tensors_;
};

DType least_precise_type(const graph::Graph& graph) {
  DType least = DType::f32;
  for (graph::Id id = 0; id < graph.size() && least != DType::bf16; ++id) {
    if (!graph[id].is_constant && size_of(graph[id].dtype) == 2) least = graph[id].dtype;
  }
  return least;
}

}  // namespace
}  // namespace detail

HostTensors evaluate(const NetworkPlan& plan, const HostTensors& inputs, std::uint64_t seed) {
  const detail::NetworkTrial trial(plan, inputs, seed);
  HostTensors outputs;
  std::size_t argument = trial.inputs().size();
  for (HostTensor& output : trial.run()) outputs[plan.arguments()[argument++].name] = std::move(output);
  return outputs;
}

CheckResult check(const NetworkPlan& plan, const HostTensors& inputs, std::uint64_t seed) {
  const detail::CompiledNetwork& compiled = detail::NetworkPlanAccess::compiled(plan);
  const detail::NetworkTrial trial(plan, inputs, seed);
  const std::vector<HostTensor> outputs = trial.run(DType::f32);
  if (!trial.has_intact_guards())
    return {.message = "bytes outside the network's tensors and memory were written"};
  CheckResult result = graph::compare_with_reference(
      compiled.runtime, graph::compile_unfused(compiled.source, compiled.options),
      detail::least_precise_type(compiled.program.graph), compiled.options.math, trial.inputs(), outputs);
  if (result.passed &&
      !std::ranges::equal(outputs, trial.run(DType::f32), {}, &HostTensor::data, &HostTensor::data))
    return {false, result.worst_error, "a second run gave other bits"};
  return result;
}

Timing measure(const NetworkPlan& plan, const HostTensors& inputs, std::uint64_t seed) {
  // With fewer runs in a graph, the time of its own launch would count.
  constexpr std::size_t runs = 4;
  const detail::NetworkTrial trial(plan, inputs, seed);
  Timing timing{
      detail::time_calls(trial.device(), runs, [&](std::size_t, Stream stream) { trial.launch(stream); })};
  for (const NetworkLaunch& launch : plan.schedule().launches) {
    const detail::Work work = launch.prepares ? detail::Work{} : detail::Access::op(launch.problem).work();
    timing.operations += work.operations;
    timing.bytes += work.bytes;
  }
  return timing;
}

std::vector<Timing> measure_launches(const NetworkPlan& plan) {
  jit::Device& device = detail::attach_device(detail::NetworkPlanAccess::compiled(plan).runtime);
  const jit::Memory memory = device.allocate(plan.prepared_size());
  const NetworkPlan prepared = plan.prepare({memory.get(), plan.prepared_size()});
  std::map<std::pair<std::string, std::size_t>, Timing> known;
  std::vector<Timing> timings(prepared.plans().size());
  for (std::size_t i = 0; i < timings.size(); ++i) {
    if (plan.schedule().launches[i].prepares) continue;
    // A plan that repacks its weights in each run has a larger workspace than its prepared twin.
    const Plan& launch = prepared.plans()[i];
    const auto [entry, is_new] = known.try_emplace({launch.problem().to_json(), launch.workspace_size()});
    if (is_new) entry->second = measure(launch);
    timings[i] = entry->second;
  }
  return timings;
}

}  // namespace kstamp
