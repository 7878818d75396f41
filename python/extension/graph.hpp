// The graph that `kstamp.torch` translates a model into.
#pragma once

#include "graph/graph.hpp"

namespace kstamp::python {

struct GraphBuilder {
  graph::Graph graph{};
  std::string name{};  ///< Of the nodes that are added next.

  graph::Id add(graph::Operation operation, std::vector<graph::Id> inputs) {
    return graph.add(std::move(operation), std::move(inputs), name);
  }
};

}  // namespace kstamp::python
