#include "graph/passes/passes.hpp"

namespace kstamp::graph {

Graph rebuild(const Graph& old, const Rule& rule) {
  std::vector<bool> needed(old.size());
  for (const Output& output : old.outputs) needed[output.value] = true;
  for (Id id = old.size(); id-- > 0;) {
    if (!needed[id]) continue;
    for (const Id input : old[id].inputs) needed[input] = true;
  }

  Graph graph;
  graph.reads_batch = old.reads_batch;
  graph.compiled_weights = old.compiled_weights;
  graph.merged_names = old.merged_names;
  std::vector<Id> moved(old.size());
  for (Id id = 0; id < old.size(); ++id) {
    if (!needed[id] && old[id].as<Input>() == nullptr) continue;
    Node node = old[id];
    for (Id& input : node.inputs) input = moved[input];
    // The default type of a pointwise node would follow whatever a rule makes of its inputs.
    if (auto* pointwise = std::get_if<Pointwise>(&node.operation)) pointwise->dtype = node.dtype;
    moved[id] = rule(graph, node, id);
  }
  for (const Output& output : old.outputs) graph.outputs.push_back({output.name, moved[output.value]});
  return graph;
}

Id copy_node(Graph& graph, const Node& node, Id /*old_id*/) {
  return graph.add(node.operation, node.inputs, node.name);
}

Graph prune(const Graph& graph) { return rebuild(graph, copy_node); }

std::vector<std::size_t> count_reads(const Graph& graph) {
  std::vector<std::size_t> reads(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    for (const Id input : graph[id].inputs) ++reads[input];
  }
  for (const Output& output : graph.outputs) ++reads[output.value];
  return reads;
}

Id cast(Graph& graph, Id value, DType dtype, const std::string& name) {
  return graph[value].dtype == dtype ? value : graph.add(Pointwise{Function::identity, dtype}, {value}, name);
}

}  // namespace kstamp::graph
