#include "graph/passes/passes.hpp"

namespace kstamp::graph {
namespace {

/// The values that serve only as boxes. A coordinate of 1000 is half a pixel off in f16.
std::vector<bool> find_boxes(const Graph& graph) {
  std::vector<bool> is_box(graph.size());
  std::vector<bool> is_data(graph.size());
  for (const Output& output : graph.outputs) is_data[output.value] = true;
  for (Id id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    is_box[id] = is_box[id] && !is_data[id];
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      (is_box[id] || (i == 1 && node.as<Roi>() != nullptr) ? is_box : is_data)[node.inputs[i]] = true;
  }
  return is_box;
}

Id convert_node(Graph& graph, Node node, DType dtype, bool keep_inputs) {
  if (const auto* input = node.as<Input>()) {
    const Id added = graph.add(Input{keep_inputs ? input->dtype : dtype, input->shape}, {}, node.name);
    return cast(graph, added, dtype, node.name);
  }
  if (const auto* pointwise = node.as<Pointwise>())
    return graph.add(Pointwise{pointwise->function, dtype}, node.inputs, node.name);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const bool is_box = i == 1 && node.as<Roi>() != nullptr;
    node.inputs[i] = cast(graph, node.inputs[i], is_box ? DType::f32 : dtype, node.name);
  }
  return copy_node(graph, node);
}

}  // namespace

Graph convert(const Graph& graph, DType dtype, bool keep_inputs) {
  const Graph needed = prune(graph);
  const std::vector<bool> is_box = find_boxes(needed);
  Graph converted = rebuild(needed, [&](Graph& to, const Node& node, Id old_id) {
    if (node.is_constant || is_integer(node.dtype)) return copy_node(to, node);
    return convert_node(to, node, is_box[old_id] ? node.dtype : dtype, keep_inputs);
  });
  for (Output& output : converted.outputs) {
    if (!is_integer(converted[output.value].dtype))
      output.value = cast(converted, output.value, dtype, output.name);
  }
  return converted;
}

}  // namespace kstamp::graph
