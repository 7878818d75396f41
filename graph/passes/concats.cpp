#include <algorithm>
#include <set>

#include "graph/passes/passes.hpp"

namespace kstamp::graph {
namespace {

class ConcatHoister {
 public:
  explicit ConcatHoister(const Graph& old) : old_(old), reads_(count_reads(old)) {}

  Id operator()(Graph& graph, const Node& node, Id old_id) {
    const auto open = std::ranges::find_if(
        node.inputs, [&](Id input) { return open_.contains(input) && graph[input].shape == node.shape; });
    // Where another input has an epilogue to spare, the node costs nothing as it is.
    const bool is_free = std::ranges::any_of(old_[old_id].inputs, [&](Id input) {
      return can_take_steps(input) && old_[input].shape == node.shape && !hoisted_.contains(input);
    });
    const bool hoists = node.as<Pointwise>() != nullptr && open != node.inputs.end() && !is_free;
    if (hoists) hoisted_.insert(old_id);
    const Id result = hoists ? hoist(graph, node, *open) : copy_node(graph, node);
    if (reads_[old_id] == 1 && (hoists || has_fusable_parts(old_[old_id]))) open_.insert(result);
    return result;
  }

 private:
  bool can_take_steps(Id id) const {
    const Node& node = old_[id];
    return reads_[id] == 1 && !node.is_constant &&
           (has_filter(node) || node.as<Pointwise>() != nullptr || node.as<Resample>() != nullptr);
  }

  /// Whether an epilogue for each part takes no more launches than one kernel after them all.
  bool has_fusable_parts(const Node& concat) const {
    constexpr std::size_t most_parts = 8;
    if (concat.as<Concat>() == nullptr || concat.is_constant || concat.inputs.size() > most_parts)
      return false;
    const auto needs_kernel = [&](Id id) {
      const bool is_copied_anyway = old_[id].as<Slice>() != nullptr || old_[id].as<Input>() != nullptr;
      return !is_copied_anyway && !can_take_steps(id);
    };
    return std::ranges::count_if(concat.inputs, needs_kernel) <= 1;
  }

  static Id hoist(Graph& graph, const Node& node, Id concat_id) {
    Node concat = graph[concat_id];
    const std::size_t axis = concat.as<Concat>()->axis;
    i64 start = 0;
    for (Id& part : concat.inputs) {
      const i64 extent = graph[part].shape[axis];
      Node piece = node;
      for (Id& input : piece.inputs)
        input = input == concat_id ? part : piece_of(graph, input, axis, start, extent, node.name);
      part = copy_node(graph, piece);
      start += extent;
    }
    return copy_node(graph, concat);
  }

  static Id piece_of(Graph& graph, Id value, std::size_t axis, i64 start, i64 extent,
                     const std::string& name) {
    Slice slice{.start = {}, .step = {}, .shape = graph[value].shape};
    if (slice.shape.empty() || slice.shape[axis] == 1) return value;
    for (std::size_t each = 0; each < slice.shape.size(); ++each) {
      slice.start.push_back(each == axis ? start : 0);
      slice.step.push_back(1);
    }
    slice.shape[axis] = extent;
    return graph.add(slice, {value}, name);
  }

  const Graph& old_;
  std::vector<std::size_t> reads_;
  std::set<Id> hoisted_;  ///< The old graph's nodes that have become concatenations.
  std::set<Id> open_;     ///< The new graph's concatenations that their one reader may move before.
};

}  // namespace

Graph hoist_over_concats(const Graph& graph) {
  const Graph needed = prune(graph);
  ConcatHoister hoister(needed);
  return rebuild(needed, std::ref(hoister));
}

}  // namespace kstamp::graph
