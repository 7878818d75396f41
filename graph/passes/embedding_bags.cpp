#include "graph/passes/passes.hpp"
#include "kstamp/embedding_tables.hpp"

namespace kstamp::graph {
namespace {

/// The type of a node's offsets, or none if no table has any.
std::optional<DType> type_of_offsets(const Graph& graph, const Node& bags) {
  for (const EmbeddingBags::Inputs& own : bags.as<EmbeddingBags>()->sort_out(bags.inputs)) {
    if (own.offsets) return graph[*own.offsets].dtype;
  }
  return std::nullopt;
}

/// Appends the tables of `next` to those of `run`, if one launch can serve them all.
bool append_tables(Graph& graph, Node& run, const Node& next) {
  auto& a = std::get<EmbeddingBags>(run.operation);
  const auto& b = *next.as<EmbeddingBags>();
  const std::optional<DType> own_offsets = type_of_offsets(graph, run);
  const std::optional<DType> next_offsets = type_of_offsets(graph, next);
  if (a.tables.size() + b.tables.size() > max_embedding_tables || a.mode != b.mode ||
      a.has_weights != b.has_weights || a.out_of_range != b.out_of_range ||
      run.is_constant != next.is_constant || graph[run.inputs[1]].dtype != graph[next.inputs[1]].dtype ||
      (own_offsets && next_offsets &&
       (own_offsets != next_offsets || a.include_last_offset != b.include_last_offset))) {
    return false;
  }
  if (next_offsets) a.include_last_offset = b.include_last_offset;
  a.tables.insert(a.tables.end(), b.tables.begin(), b.tables.end());
  run.inputs.insert(run.inputs.end(), next.inputs.begin(), next.inputs.end());
  if (next.name != run.name) graph.merge_name(next.name, run.name);
  run.name = next.name;
  return true;
}

class BagMerger {
 public:
  explicit BagMerger(const Graph& old) : old_(old), reads_(count_reads(old)) {}

  Id operator()(Graph& graph, const Node& node, Id old_id) const {
    if (node.as<Concat>() == nullptr || node.as<Concat>()->axis != 1) return copy_node(graph, node);
    std::vector<Id> parts;
    for (std::size_t first = 0, end = 1; first < node.inputs.size(); first = end++) {
      std::optional<Node> run = bags_in(graph, node, old_id, first);
      Dims shape = graph[node.inputs[first]].shape;
      for (; run && end < node.inputs.size(); ++end) {
        const std::optional<Node> next = bags_in(graph, node, old_id, end);
        if (!next || !append_tables(graph, *run, *next)) break;
        shape[1] += graph[node.inputs[end]].shape[1];
      }
      parts.push_back(run && end > first + 1
                          ? add_simplified(graph, Reshape{shape}, {copy_node(graph, *run)}, node.name)
                          : node.inputs[first]);
    }
    return add_simplified(graph, node.operation, parts, node.name);
  }

 private:
  /// The bags that are a part of a concatenation, and that nothing else reads. Their columns may have been
  /// reshaped, as by a stack.
  std::optional<Node> bags_in(const Graph& graph, const Node& concat, Id old_concat, std::size_t part) const {
    Id old = old_[old_concat].inputs[part];
    Id id = concat.inputs[part];
    if (old_[old].as<Reshape>() != nullptr && reads_[old] == 1) {
      old = old_[old].inputs[0];
      id = graph[id].inputs[0];
    }
    const Node& node = graph[id];
    const bool fits =
        node.as<EmbeddingBags>() != nullptr && reads_[old] == 1 && node.shape[0] == concat.shape[0];
    return fits ? std::optional(node) : std::nullopt;
  }

  const Graph& old_;
  std::vector<std::size_t> reads_;
};

}  // namespace

Graph merge_embedding_bags(const Graph& graph) {
  const Graph needed = prune(graph);
  const BagMerger merger(needed);
  return rebuild(needed, std::cref(merger));
}

}  // namespace kstamp::graph
