#include <map>

#include "graph/passes/passes.hpp"
#include "plan/signature.hpp"

namespace kstamp::graph {

Graph copy_filters(const Graph& graph) {
  std::map<Id, Id> copies;
  return rebuild(graph, [&](Graph& to, Node node, Id) {
    if (!has_filter(node) || !to[node.inputs[1]].is_constant) return copy_node(to, node);
    const Node& filter = to[node.inputs[1]];
    const Dims& shape = filter.shape;
    const bool is_channels_last = shape[1] == 1 || detail::element_count(shape) == shape[0] * shape[1];
    // A pointwise node writes whatever layout is asked for.
    if (filter.as<Pointwise>() != nullptr || (filter.as<Weight>() != nullptr && is_channels_last))
      return copy_node(to, node);
    const auto [copy, is_new] = copies.try_emplace(node.inputs[1]);
    if (is_new) copy->second = to.add(Pointwise{Function::identity}, {node.inputs[1]}, filter.name);
    node.inputs[1] = copy->second;
    return copy_node(to, node);
  });
}

}  // namespace kstamp::graph
