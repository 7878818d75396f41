// Which nodes share a kernel.
#pragma once

#include "graph/graph.hpp"

namespace kstamp::graph {

/// The nodes of one kernel, all of one shape. Only the last one's value is written.
struct Group {
  /// What the kernel computes before its epilogue. With none, it is a pointwise kernel.
  std::optional<Id> producer{};
  std::vector<Id> epilogue{};  ///< Pointwise nodes, in the graph's order.

  Id result() const { return epilogue.empty() ? producer.value_or(0) : epilogue.back(); }
};

struct Fusion {
  std::vector<Group> groups{};
  /// By node, its place in `groups`. Inputs, weights, scalars and views are in none.
  std::vector<std::optional<std::size_t>> group_of{};
  /// By node, how often other nodes and the outputs read it.
  std::vector<std::size_t> reads{};

  /// The group whose result the node is, or null.
  const Group* ending_at(Id id) const {
    const std::optional<std::size_t> group = group_of[id];
    return group && groups[*group].result() == id ? &groups[*group] : nullptr;
  }
};

/// The value that a group of pointwise nodes alone starts from: the largest input of the first.
Id start_of(const Graph& graph, const Group& group);

/// Every node of the graph must be needed. Without `enabled`, each is a kernel of its own.
Fusion fuse(const Graph& graph, bool enabled);

}  // namespace kstamp::graph
