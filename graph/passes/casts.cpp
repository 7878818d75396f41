// Mixed precision puts casts around most ops. An epilogue does one for nothing, but alone each is a kernel.
#include "graph/passes/passes.hpp"

namespace kstamp::graph {
namespace {

/// A constant of an epilogue, which reads any type, without its cast.
Id uncast_constant(Graph& graph, Id value) {
  const Node node = graph[value];
  const bool is_reshaped = node.as<Reshape>() != nullptr;
  const Id made = is_reshaped ? node.inputs[0] : value;
  const Id source = before_cast(graph, made);
  // A cast that is not the first has a rounding before it that the model asks for.
  if (!node.is_constant || source == made || graph[source].as<Input>() == nullptr) return value;
  return is_reshaped ? graph.add(node.operation, {source}, node.name) : source;
}

class CastMover {
 public:
  explicit CastMover(const Graph& old) : old_(old), reads_(count_reads(old)) {}

  Id operator()(Graph& graph, Node node, Id old_id) const {
    if (node.is_constant || node.inputs.empty()) return copy_node(graph, node);
    if (before_cast(old_, old_id) != old_id) return move_cast(graph, node, old_[old_id].inputs[0]);
    if (node.as<Pointwise>() != nullptr) {
      for (Id& input : node.inputs) input = uncast_constant(graph, input);
      return copy_node(graph, node);
    }
    // These compute in f32 whatever they read, and the cast after them joins their epilogue.
    const bool reads_any_type = node.as<GroupNorm>() != nullptr || node.as<LayerNorm>() != nullptr ||
                                node.as<Reduce>() != nullptr || moves_values(node);
    if (!reads_any_type || !is_widened(old_[old_id].inputs[0])) return copy_node(graph, node);
    node.inputs[0] = before_cast(graph, node.inputs[0]);
    return cast(graph, copy_node(graph, node), node.dtype, node.name);
  }

 private:
  static bool moves_values(const Node& node) {
    return node.as<Resample>() != nullptr && node.as<Resample>()->fill == 0;
  }

  /// Whether an f32 value of the old graph holds only 16-bit values, and is a cast of them in the new graph.
  bool is_widened(Id id) const {
    if (moves_values(old_[id])) id = old_[id].inputs[0];
    return !old_[id].is_constant && old_[id].dtype == DType::f32 &&
           size_of(old_[before_cast(old_, id)].dtype) == 2;
  }

  Id convert(Graph& graph, Id value, Id old_id, const Node& like) const {
    return cast(graph, is_widened(old_id) ? before_cast(graph, value) : value, like.dtype, like.name);
  }

  Id move_cast(Graph& graph, const Node& node, Id old_input) const {
    const Node& old = old_[old_input];
    if (old.as<Concat>() == nullptr || reads_[old_input] > 1 || size_of(node.dtype) > size_of(old.dtype))
      return convert(graph, node.inputs[0], old_input, node);
    Node concat = graph[node.inputs[0]];
    for (std::size_t i = 0; i < old.inputs.size(); ++i)
      concat.inputs[i] = convert(graph, concat.inputs[i], old.inputs[i], node);
    return copy_node(graph, concat);
  }

  const Graph& old_;
  std::vector<std::size_t> reads_;
};

}  // namespace

Id before_cast(const Graph& graph, Id value) {
  const auto* op = graph[value].as<Pointwise>();
  if (op == nullptr || op->function != Function::identity) return value;
  const Node& source = graph[graph[value].inputs[0]];
  const bool is_plain = source.as<Scalar>() == nullptr && !is_integer(source.dtype) &&
                        source.dtype != DType::f64 && graph[value].dtype != DType::f64;
  return is_plain ? graph[value].inputs[0] : value;
}

Graph move_casts(const Graph& graph) {
  const Graph needed = prune(graph);
  const CastMover mover(needed);
  return rebuild(needed, std::cref(mover));
}

}  // namespace kstamp::graph
