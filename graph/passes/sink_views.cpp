#include <algorithm>

#include "graph/passes/passes.hpp"
#include "graph/view.hpp"

namespace kstamp::graph {
namespace {

/// `f(permute(a), b)` is `permute(f(a, unpermute(b)))`, and likewise for inputs that all share one reshape.
Id sink(Graph& graph, Node node) {
  // The node can fuse only into the producer of its latest input.
  std::optional<Id> latest;
  std::vector<Id*> tensors;
  for (Id& input : node.inputs) {
    if (graph[input].as<Scalar>() != nullptr) continue;
    tensors.push_back(&input);
    if (!graph[input].is_constant && graph[input].shape == node.shape)
      latest = std::max(latest.value_or(0), input);
  }
  if (!latest) return copy_node(graph, node);

  const Node view = graph[*latest];
  const auto shares_reshape = [&](const Id* input) {
    const Node& other = graph[*input];
    return other.as<Reshape>() != nullptr && other.shape == view.shape &&
           graph[other.inputs[0]].shape == graph[view.inputs[0]].shape;
  };
  if (const auto* permute = view.as<Permute>()) {
    for (Id* input : tensors)
      *input = add_simplified(graph, Permute{inverse(permute->order)}, {*input}, node.name);
  } else if (view.as<Reshape>() != nullptr && std::ranges::all_of(tensors, shares_reshape)) {
    for (Id* input : tensors) *input = graph[*input].inputs[0];
  } else {
    return copy_node(graph, node);
  }
  return add_simplified(graph, view.operation, {copy_node(graph, node)}, view.name);
}

}  // namespace

Graph sink_views(const Graph& graph) {
  return rebuild(graph, [](Graph& to, const Node& node, Id) {
    if (node.as<Pointwise>() != nullptr) return sink(to, node);
    return add_simplified(to, node.operation, node.inputs, node.name);
  });
}

}  // namespace kstamp::graph
