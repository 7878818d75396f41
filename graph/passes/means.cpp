// A mean over pixels commutes with a 1x1 convolution or a linear layer, and with affine steps that treat all
// pixels alike. Taken first, it lets a squeeze-excite gate be ready before the layer runs, so that the gate's
// product joins that layer's epilogue.
//
// A mean that is taken first is rounded before the layer, and so errs as one pixel does, where the pixels'
// errors would have averaged out. So it moves only if it serves nothing but a step on those pixels.
#include <algorithm>

#include "graph/passes/passes.hpp"
#include "plan/signature.hpp"

namespace kstamp::graph {
namespace {

/// Whether each result of the layer is a product with one position of `axes`, its own.
bool mixes_only_channels(const Node& layer, const Dims& axes) {
  if (layer.as<Linear>() != nullptr) return std::ranges::count(axes, std::ssize(layer.shape) - 1) == 0;
  const auto* conv = layer.as<Conv>();
  if (conv == nullptr || std::ranges::count(axes, 1) > 0) return false;
  const Window& w = conv->window;
  for (std::size_t axis = 0; axis < w.kernel.size(); ++axis) {
    if (w.kernel[axis] != 1 || w.stride[axis] != 1 || w.padding[axis] != 0 || w.padding_end[axis] != 0)
      return false;
  }
  return true;
}

class MeanHoister {
 public:
  explicit MeanHoister(const Graph& old) : old_(old), reads_(count_reads(old)), step_reads_(old.size()) {
    for (Id id = 0; id < old.size(); ++id) {
      for (const Id input : old[id].inputs) step_reads_[input] += is_step_on(old[id], input) ? 1 : 0;
    }
  }

  Id operator()(Graph& graph, const Node& node, Id old_id) {
    const std::vector<Id> path = path_to_layer(old_[old_id]);
    const Id result =
        path.empty() || !only_gates_its_input(old_id) ? copy_node(graph, node) : hoist(graph, node, path);
    moved_.resize(old_id + 1);
    return moved_[old_id] = result;
  }

 private:
  /// The input in which a pointwise node is affine, if its others are the same all along `axes`.
  std::optional<Id> affine_input(const Node& node, const Dims& axes) const {
    const auto* op = node.as<Pointwise>();
    if (op == nullptr) return std::nullopt;
    const auto varies = [&](Id input) {
      const Dims& shape = old_[input].shape;
      return !shape.empty() &&
             std::ranges::any_of(axes, [&](i64 axis) { return shape[static_cast<std::size_t>(axis)] > 1; });
    };
    if (std::ranges::count_if(node.inputs, varies) != 1) return std::nullopt;
    const Id x = *std::ranges::find_if(node.inputs, varies);
    using enum Function;
    const Function f = op->function;
    const bool is_affine = f == add || f == sub || f == mul ||
                           (x == node.inputs[0] && (f == identity || f == div || f == batch_norm));
    return is_affine && old_[x].shape == node.shape ? std::optional(x) : std::nullopt;
  }

  /// Whether all that follows from the mean meets in a step on the value that it averages.
  bool only_gates_its_input(Id mean) const {
    const Id x = old_[mean].inputs[0];
    std::vector<bool> follows(old_.size());
    follows[mean] = true;
    for (Id id = mean + 1; id < old_.size(); ++id) {
      const Node& node = old_[id];
      if (!is_step_on(node, x) || std::ranges::count(node.inputs, x) == 0)
        follows[id] = std::ranges::any_of(node.inputs, [&](Id input) { return follows[input]; });
    }
    return std::ranges::none_of(old_.outputs, [&](const Output& output) { return follows[output.value]; });
  }

  bool is_step_on(const Node& node, Id input) const {
    return node.as<Pointwise>() != nullptr && node.shape == old_[input].shape;
  }

  /// The nodes from a mean's input back to the layer, if the mean is better taken before that.
  std::vector<Id> path_to_layer(const Node& mean) const {
    const auto* op = mean.as<Reduce>();
    if (op == nullptr || op->reduction != Reduction::mean || mean.is_constant) return {};
    std::vector<Id> path{mean.inputs[0]};
    // The layer's result then stays in registers.
    if (step_reads_[path[0]] != 1 || reads_[path[0]] != 2) return {};
    while (const std::optional<Id> x = affine_input(old_[path.back()], op->axes)) {
      if (reads_[*x] > 1) return {};
      path.push_back(*x);
    }
    const Node& layer = old_[path.back()];
    if (!mixes_only_channels(layer, op->axes)) return {};
    // The result is no longer written and then read twice. The input and the weight are read once more.
    const auto count = [&](Id id) { return detail::element_count(old_[id].shape); };
    const i64 added = count(layer.inputs[0]) + count(layer.inputs[1]) + 3 * detail::element_count(mean.shape);
    return added < 3 * count(path[0]) ? path : std::vector<Id>{};
  }

  Id hoist(Graph& graph, const Node& mean, const std::vector<Id>& path) const {
    Id whole = graph[moved_[path.back()]].inputs[0];
    Id averaged = graph.add(mean.operation, {whole}, mean.name);
    for (auto old_id = path.rbegin(); old_id != path.rend(); ++old_id) {
      Node node = graph[moved_[*old_id]];
      *std::ranges::find(node.inputs, whole) = averaged;
      whole = moved_[*old_id];
      averaged = copy_node(graph, node);
    }
    return averaged;
  }

  const Graph& old_;
  std::vector<std::size_t> reads_;
  std::vector<std::size_t> step_reads_;  ///< Those by pointwise nodes of the value's own shape.
  std::vector<Id> moved_;                ///< From the old graph to the new one.
};

}  // namespace

Graph hoist_means(const Graph& graph) {
  const Graph needed = prune(graph);
  MeanHoister hoister(needed);
  return rebuild(needed, std::ref(hoister));
}

}  // namespace kstamp::graph
