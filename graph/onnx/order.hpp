// Which nodes of a graph its outputs need, and in what order.
#pragma once

#include <unordered_map>

#include "graph/onnx/model.hpp"

namespace kstamp::graph::onnx {

struct Order {
  /// The file's order, except that a node comes after those that it reads.
  std::vector<const NodeProto*> nodes;
  /// For every name that is read, how many times those nodes and the outputs read it.
  std::unordered_map<std::string_view, i64> uses;
};

/// Throws `bad_file` for a cycle and for a name that is defined twice or never. A subgraph may read the names
/// of the graphs around it.
Order order_nodes(const GraphProto& graph, const Names& outputs, bool is_subgraph);

/// Its own name, or else that of its first result.
std::string_view label_of(const NodeProto& node);

}  // namespace kstamp::graph::onnx
