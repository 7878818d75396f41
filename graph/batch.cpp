#include "graph/batch.hpp"

#include <algorithm>

namespace kstamp::graph {
namespace {

/// For a node with a batched input.
bool keeps_images_apart(const Graph& graph, const Node& node, const Batching& batching) {
  const auto is_batched = [&](Id input) -> bool { return batching.is_batched[input]; };
  if (node.as<Reshape>() != nullptr) return !node.shape.empty() && node.shape[0] % batching.batch == 0;
  if (const auto* op = node.as<Permute>()) return op->order[0] == 0;
  if (const auto* op = node.as<Concat>())
    return op->axis != 0 && std::ranges::all_of(node.inputs, is_batched);
  if (const auto* op = node.as<Reduce>()) return std::ranges::count(op->axes, 0) == 0;
  if (const auto* op = node.as<Softmax>()) return std::ranges::count(op->axes, 0) == 0;
  if (node.as<Pointwise>() != nullptr) {
    return std::ranges::all_of(node.inputs, [&](Id input) {
      return is_batched(input) || graph[input].shape.empty() || graph[input].shape[0] == 1;
    });
  }
  if (const auto* op = node.as<EmbeddingBags>()) {
    return std::ranges::all_of(op->sort_out(node.inputs), [&](const EmbeddingBags::Inputs& own) {
      return !is_batched(own.table) && !own.offsets && is_batched(own.indices) &&
             (!own.weights || is_batched(*own.weights));
    });
  }
  if (has_filter(node)) return !is_batched(node.inputs[1]);
  return node.as<Roi>() != nullptr || node.shape[0] == graph[node.inputs[0]].shape[0];
}

}  // namespace

Batching find_batching(const Graph& graph) {
  Batching batching{.is_batched = std::vector<bool>(graph.size())};
  Id first = 0;
  while (first < graph.size() && graph[first].is_constant) ++first;
  if (first == graph.size() || graph[first].shape.empty()) return batching;
  batching.batch = graph[first].shape[0];
  batching.obstacle = graph.reads_batch;

  for (Id id = 0; id < graph.size() && !batching.obstacle && batching.batch > 1; ++id) {
    const Node& node = graph[id];
    const bool has_batch_extent = !node.shape.empty() && node.shape[0] == batching.batch;
    if (std::ranges::any_of(node.inputs, [&](Id input) -> bool { return batching.is_batched[input]; })) {
      if (!keeps_images_apart(graph, node, batching)) batching.obstacle = node.name;
      batching.is_batched[id] = node.as<Roi>() == nullptr || batching.is_batched[node.inputs[1]];
    } else if (node.as<Expand>() != nullptr) {
      batching.is_batched[id] = has_batch_extent && graph[node.inputs[0]].shape[0] == 1;
    } else {
      batching.is_batched[id] = has_batch_extent && node.as<Input>() != nullptr && !node.is_constant;
    }
  }
  if (batching.obstacle) batching.is_batched.assign(graph.size(), false);
  return batching;
}

}  // namespace kstamp::graph
