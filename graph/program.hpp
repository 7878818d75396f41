// What a graph compiles to: ordinary problems, and the memory that each one reads and writes.
#pragma once

#include <set>

#include "graph/arena.hpp"
#include "graph/placement.hpp"
#include "kstamp/network_plan.hpp"

namespace kstamp::graph {

struct ProgramStep {
  NetworkLaunch launch;
  std::vector<View> views{};  ///< In the order of the problem's arguments.
  /// The arguments of which a result reads only its own element, so that the op lets them be the output.
  std::set<std::string> read_by_element{};
};

struct Program {
  Graph graph{};  ///< After the passes. It holds the weights.
  Batching batching{};
  /// The inputs, then the outputs. Each has the buffer of its own index.
  std::vector<Argument> arguments{};
  std::vector<bool> is_batched_argument{};
  std::vector<Buffer> buffers{};
  std::vector<ProgramStep> steps{};  ///< Those that prepare come first.
  std::size_t first_run_step = 0;
  bool weights_change = false;  ///< As in its `Options`.
  /// By buffer, the steps that use it. One that none uses has no bytes.
  std::vector<Lifetime> lifetimes{};
};

/// Throws, with every such node, if some have no problem that computes them.
Program compile(const Graph& graph, const Options& options);

/// The same network with no rewrite and no fusion, in f32 between its inputs and its outputs, all of which
/// are dense. Its weights are rounded as `compile` rounds them.
Program compile_unfused(const Graph& graph, const NetworkOptions& options);

}  // namespace kstamp::graph
