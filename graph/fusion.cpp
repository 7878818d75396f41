#include "graph/fusion.hpp"

#include <algorithm>
#include <set>

#include "plan/signature.hpp"

namespace kstamp::graph {
namespace {

/// This bounds a kernel's time to compile.
constexpr std::size_t max_epilogue_nodes = 64;

template <class... Operations>
bool is_one_of(const Node& node) {
  return (... || (node.as<Operations>() != nullptr));
}

class Fuser {
 public:
  explicit Fuser(const Graph& graph) : graph_(graph), readers_(graph.size()), is_output_(graph.size()) {
    fusion_.group_of.resize(graph.size());
    fusion_.reads.resize(graph.size());
    for (Id id = 0; id < graph.size(); ++id) {
      for (const Id input : graph[id].inputs) {
        readers_[input].push_back(id);
        ++fusion_.reads[input];
      }
    }
    for (const Output& output : graph.outputs) {
      is_output_[output.value] = true;
      ++fusion_.reads[output.value];
    }
    find_sources();
  }

  /// From the last node back, a node joins the group that holds all its readers. A group runs where its last
  /// node is, so every other value that it reads is ready by then.
  Fusion run(bool enabled) && {
    for (Id id = graph_.size(); id-- > 0;) {
      if (is_one_of<Input, Weight, Scalar, Reshape, Permute, Slice, Expand, Concat>(graph_[id])) continue;
      const std::optional<std::size_t> joined = enabled ? group_to_join(id) : std::nullopt;
      const std::size_t index = joined.value_or(fusion_.groups.size());
      if (!joined) {
        fusion_.groups.emplace_back();
        operands_.emplace_back();
      }
      fusion_.group_of[id] = index;
      if (is_step(id)) {
        fusion_.groups[index].epilogue.push_back(id);
        operands_[index] = operands_with(index, id);
      } else {
        fusion_.groups[index].producer = id;
      }
    }
    for (Group& group : fusion_.groups) std::ranges::reverse(group.epilogue);
    return std::move(fusion_);
  }

 private:
  /// An epilogue reads no integers, so a cast of them is a producer.
  bool is_step(Id id) const {
    const auto* op = graph_[id].as<Pointwise>();
    return op != nullptr &&
           (op->function != Function::identity || !is_integer(graph_[graph_[id].inputs[0]].dtype));
  }

  bool takes_epilogue(Id id) const {
    return !is_step(id) &&
           is_one_of<Pointwise, Resample, Conv, ConvTranspose, Linear, GroupNorm, LayerNorm, Reduce>(
               graph_[id]);
  }

  /// Whether only the steps of an epilogue read the value, element by element.
  bool can_stay_in_registers(Id id) const {
    const Node& node = graph_[id];
    // A cast to 16 bits and on to another type asks for the rounding.
    const bool rounds =
        size_of(node.dtype) == 2 && is_step(id) && node.as<Pointwise>()->function == Function::identity;
    return !is_output_[id] && std::ranges::all_of(readers_[id], [&](Id reader) {
      const Node& other = graph_[reader];
      return is_step(reader) && other.shape == node.shape && other.is_constant == node.is_constant &&
             !(rounds && other.dtype != node.dtype);
    });
  }

  /// Of two layers whose results meet, the one at the end of the longer branch takes the epilogue. The other,
  /// a shortcut, can then run early and release its input.
  bool is_better_source(Id source, Id other) const {
    return has_filter(graph_[source]) && has_filter(graph_[other]) && depths_[source] > depths_[other];
  }

  /// For each node, the producer in whose epilogue it could run: that of its first input that has one, unless
  /// a later one is better.
  void find_sources() {
    sources_.resize(graph_.size());
    in_registers_.resize(graph_.size());
    depths_.resize(graph_.size());
    for (Id id = 0; id < graph_.size(); ++id) {
      for (const Id input : graph_[id].inputs)
        depths_[id] = std::max(depths_[id], depths_[input] + (has_filter(graph_[id]) ? 1 : 0));
      in_registers_[id] = (is_step(id) || takes_epilogue(id)) && can_stay_in_registers(id);
      if (takes_epilogue(id)) sources_[id] = id;
      if (!is_step(id)) continue;
      for (const Id input : graph_[id].inputs) {
        const std::optional<Id> own = sources_[id];
        const std::optional<Id> offered = in_registers_[input] ? sources_[input] : std::nullopt;
        if (offered && (!own || is_better_source(*offered, *own))) sources_[id] = offered;
      }
    }
  }

  std::set<Id> operands_with(std::size_t group, Id step) const {
    std::set<Id> operands = operands_[group];
    operands.erase(step);
    for (const Id input : graph_[step].inputs) {
      if (graph_[input].as<Scalar>() == nullptr) operands.insert(input);
    }
    return operands;
  }

  std::optional<std::size_t> group_to_join(Id id) const {
    if (!in_registers_[id]) return std::nullopt;
    const std::optional<std::size_t> index = fusion_.group_of[readers_[id][0]];
    if (!index ||
        !std::ranges::all_of(readers_[id], [&](Id reader) { return fusion_.group_of[reader] == index; }))
      return std::nullopt;
    const Group& group = fusion_.groups[*index];
    if (!is_step(id)) return sources_[group.epilogue.front()] == id ? index : std::nullopt;
    // A branch that has a producer of its own runs in that one's epilogue.
    const bool has_other_source = sources_[id] && sources_[id] != sources_[group.epilogue.front()];
    const bool is_full = group.epilogue.size() == max_epilogue_nodes ||
                         operands_with(*index, id).size() > max_epilogue_operands;
    return has_other_source || is_full ? std::nullopt : index;
  }

  const Graph& graph_;
  std::vector<std::vector<Id>> readers_;
  std::vector<bool> is_output_;
  std::vector<bool> in_registers_;
  std::vector<std::optional<Id>> sources_;
  std::vector<std::size_t> depths_;     ///< The most layers on a path to each node.
  std::vector<std::set<Id>> operands_;  ///< By group.
  Fusion fusion_;
};

}  // namespace

Id start_of(const Graph& graph, const Group& group) {
  return std::ranges::max(graph[group.epilogue[0]].inputs, {}, [&](Id input) {
    return graph[input].as<Scalar>() != nullptr ? 0 : detail::element_count(graph[input].shape);
  });
}

Fusion fuse(const Graph& graph, bool enabled) { return Fuser(graph).run(enabled); }

}  // namespace kstamp::graph
