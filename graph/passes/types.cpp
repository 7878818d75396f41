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

/// Powers, and their sums and means. The square of 256 overflows f16, where a norm made from it does not.
std::vector<bool> find_powers(const Graph& graph) {
  std::vector<bool> is_power(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (const auto* op = node.as<Pointwise>()) {
      const bool is_product = op->function == Function::mul;
      const bool is_square = is_product && node.inputs[0] == node.inputs[1];
      const bool continues = (is_product || op->function == Function::identity) && is_power[node.inputs[0]];
      is_power[id] = op->function == Function::pow || is_square || continues;
    } else if (node.as<Reshape>() || node.as<Permute>() || node.as<Slice>() || node.as<Resample>() ||
               node.as<Pool>() || node.as<Reduce>()) {
      is_power[id] = is_power[node.inputs[0]];
    }
  }
  return is_power;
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
    if (is_integer(graph[node.inputs[i]].dtype) && node.as<EmbeddingBags>() != nullptr) continue;
    node.inputs[i] = cast(graph, node.inputs[i], is_box ? DType::f32 : dtype, node.name);
  }
  return copy_node(graph, node);
}

}  // namespace

Graph convert(const Graph& graph, DType dtype, bool keep_inputs) {
  const Graph needed = prune(graph);
  const std::vector<bool> is_box = find_boxes(needed);
  const std::vector<bool> is_power = find_powers(needed);
  Graph converted = rebuild(needed, [&](Graph& to, const Node& node, Id old_id) {
    if (node.is_constant || is_integer(node.dtype)) return copy_node(to, node);
    return convert_node(to, node, is_box[old_id] || is_power[old_id] ? node.dtype : dtype, keep_inputs);
  });
  for (Output& output : converted.outputs) {
    if (!is_integer(converted[output.value].dtype))
      output.value = cast(converted, output.value, dtype, output.name);
  }
  return converted;
}

}  // namespace kstamp::graph
