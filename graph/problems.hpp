// A kernel of the graph as a problem.
#pragma once

#include "graph/program.hpp"

namespace kstamp::graph {

/// Throws what the op's descriptor throws.
ProgramStep make_step(const Graph& graph, const Placement& placement, const Kernel& kernel,
                      const Options& options);

/// The user's names of the nodes that a kernel computes.
std::vector<std::string> names_in(const Graph& graph, const Kernel& kernel);

}  // namespace kstamp::graph
