#include <algorithm>

#include "base/printable.hpp"
#include "base/text.hpp"
#include "graph/passes/passes.hpp"

namespace kstamp::graph {
namespace {

/// A `Scalar` has no memory, so only a pointwise node with another input can read it.
Id in_memory(Graph& graph, Id value) {
  const Node node = graph[value];
  const auto* scalar = node.as<Scalar>();
  if (scalar == nullptr) return value;
  const auto number = std::make_shared<const float>(static_cast<float>(scalar->value));
  const Weight weight{DType::f32, {}, {number, reinterpret_cast<const std::byte*>(number.get())}};
  return cast(graph, graph.add(weight, {}, node.name), node.dtype, node.name);
}

Dims with_first(i64 first, const Dims& rest, const Node& node) {
  if (rest.size() == Dims::max_rank) {
    fail(ErrorKind::unsupported,
         "node \"{}\" works along the first of {} axes, but can do so with at most {}", printable(node.name),
         Dims::max_rank, Dims::max_rank - 1);
  }
  Dims all{first};
  for (const i64 value : rest) all.push_back(value);
  return all;
}

/// Kernels keep the first axis for the batch, so an operation on it gets another axis before it.
Id under_unit_axis(Graph& graph, const Node& node, Operation operation) {
  const Id input =
      graph.add(Reshape{with_first(1, graph[node.inputs[0]].shape, node)}, node.inputs, node.name);
  return graph.add(Reshape{node.shape}, {graph.add(std::move(operation), {input}, node.name)}, node.name);
}

Id legalize_node(Graph& graph, Node node) {
  const auto is_scalar = [&](Id input) { return graph[input].as<Scalar>() != nullptr; };
  if (node.as<Pointwise>() == nullptr || std::ranges::all_of(node.inputs, is_scalar)) {
    for (Id& input : node.inputs) input = in_memory(graph, input);
  }
  if (const auto* norm = node.as<LayerNorm>(); norm != nullptr && norm->axes == std::ssize(node.shape))
    return under_unit_axis(graph, node, *norm);
  if (const auto* op = node.as<Resample>()) {
    if (op->shape.empty()) return node.inputs[0];
    if (op->shape[0] != graph[node.inputs[0]].shape[0] || op->step[0] != 1 || op->offset[0] != 0 ||
        op->divisor[0] != 1) {
      return under_unit_axis(
          graph, node,
          Resample{with_first(1, op->shape, node), with_first(1, op->step, node),
                   with_first(0, op->offset, node), with_first(1, op->divisor, node), op->border, op->fill});
    }
  }
  return copy_node(graph, node);
}

}  // namespace

Graph legalize(const Graph& graph) {
  Graph legal = rebuild(graph, [](Graph& to, const Node& node, Id) { return legalize_node(to, node); });
  for (Output& output : legal.outputs) output.value = in_memory(legal, output.value);
  return legal;
}

}  // namespace kstamp::graph
