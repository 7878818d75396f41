// A network's kernels, chosen, compiled and ready to launch. docs/networks.md is the guide.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kstamp/network.hpp"
#include "kstamp/plan.hpp"
#include "kstamp/trial.hpp"
#include "kstamp/workload.hpp"

namespace kstamp {

namespace detail {
struct NetworkPlanState;
struct NetworkPlanAccess;
}  // namespace detail

struct NetworkOptions {
  /// Converts the network, with its inputs and outputs, to f16, bf16 or f32. By default it keeps its own
  /// types.
  std::optional<DType> dtype{};
  Math math = Math::exact;  ///< For f32 convolutions and linear layers.
  /// Strides and alignment of inputs and outputs, by name. By default they are dense in their own shape.
  TensorLayouts tensors{};
  /// Inputs and outputs of three or more axes have axis 1 innermost in memory, unless `tensors` gives
  /// strides.
  bool channels_last = false;
};

/// One problem of a network, with the nodes that it computes.
struct NetworkLaunch {
  Problem problem;
  std::vector<std::string> nodes{};
  bool prepares = false;  ///< It works on weights alone, so it runs in `prepare` and not in `run`.
};

/// What a network compiles to. It is the same for every GPU.
struct NetworkSchedule {
  std::vector<Argument> arguments{};      ///< The inputs, then the outputs.
  std::vector<NetworkLaunch> launches{};  ///< In the order in which they run.
  std::size_t arena_bytes = 0;            ///< Of the values between the launches of `run`.
  std::size_t live_bytes = 0;             ///< The most that those values need at one time.
};

/// Runs the graph's passes, and compiles nothing. Throws, with every such node, if some cannot be compiled.
NetworkSchedule schedule(const Network& network, const NetworkOptions& options = {});

/// A row for each distinct problem, named after its first node. `count` is its launches in one run, so a
/// problem that only prepares weights has 0. `line` counts the rows from 1.
std::vector<WorkloadRow> workload_of(const NetworkSchedule& schedule);

/// Tensors in host memory, by the name of a weight. Each is dense, and has the weight's own type and shape.
using Weights = std::map<std::string, Tensor>;

/// Like a `Plan`, it owns no device memory, is cheap to copy, and outlives its `Runtime` and its `Network`.
class NetworkPlan {
 public:
  /// Selects a plan for each launch, on all cores.
  static NetworkPlan select(const Runtime& runtime, const Network& network,
                            const NetworkOptions& options = {}, const Preference& preference = {});

  /// The inputs, then the outputs.
  const std::vector<Argument>& arguments() const;
  /// The weights that `prepare` can replace.
  const std::vector<Argument>& weights() const;
  const NetworkSchedule& schedule() const;
  /// The plan of each of the schedule's launches.
  const std::vector<Plan>& plans() const;

  /// The bytes of device memory that `prepare` fills.
  std::size_t prepared_size() const;
  /// The arena, with the kernels' own scratch memory in it.
  std::size_t workspace_size() const;

  /// Puts the weights into `memory` in the form that the kernels read, and returns the plan that runs with
  /// them; keep `memory` alive and unchanged. `replacements` take the place of the network's own weights. It
  /// compiles nothing, but it allocates temporary memory, and waits for the GPU before and after its work.
  [[nodiscard]] NetworkPlan prepare(Workspace memory, const Weights& replacements = {}) const;

  /// Checks the tensors, given in the order of `arguments()`, and launches. The batch may be smaller than the
  /// network's. It does not compile, allocate, lock or wait, and is safe from many threads and in graph
  /// capture. A network with weights runs only through the plan that `prepare` returned.
  void run(Stream stream, Workspace workspace, std::span<const Tensor> tensors) const;

 private:
  friend struct detail::NetworkPlanAccess;
  explicit NetworkPlan(std::shared_ptr<const detail::NetworkPlanState> state) : state_(std::move(state)) {}

  std::shared_ptr<const detail::NetworkPlanState> state_;
};

/// A tensor in host memory, dense in its shape.
struct HostTensor {
  DType dtype = DType::f32;
  Dims shape{};
  std::vector<std::byte> data{};
};

using HostTensors = std::map<std::string, HostTensor>;

// The three functions below use buffers of their own, and the network's own weights. An input that `inputs`
// leaves out is random, by `seed`. One that it gives has the plan's shape, and is converted to the plan's
// type.

/// The outputs by name.
HostTensors evaluate(const NetworkPlan& plan, const HostTensors& inputs = {}, std::uint64_t seed = 0);

/// Compares the outputs with those of the same graph, unfused and run by the f64 reference kernels.
CheckResult check(const NetworkPlan& plan, const HostTensors& inputs = {}, std::uint64_t seed = 0);

/// The median time of a run in a CUDA graph. Operations and bytes are the sums over its launches.
Timing measure(const NetworkPlan& plan, const HostTensors& inputs = {}, std::uint64_t seed = 0);

/// The time of each of the schedule's launches alone, as `measure` gives it for a `Plan`. It is 0 for those
/// that prepare.
std::vector<Timing> measure_launches(const NetworkPlan& plan);

}  // namespace kstamp
