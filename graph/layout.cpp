#include "graph/layout.hpp"

#include <algorithm>

#include "graph/view.hpp"
#include "plan/signature.hpp"

namespace kstamp::graph {
namespace {

std::size_t last_axis(const Dims& shape) { return std::max<std::size_t>(shape.size(), 1) - 1; }

/// The axis of `to` along which the same elements are neighbours as along `axis` of `from`.
std::size_t axis_after_reshape(const Dims& from, std::size_t axis, const Dims& to) {
  if (from.empty()) return last_axis(to);
  const Dims strides = detail::dense_strides(to);
  const i64 wanted = detail::dense_strides(from)[axis];
  for (std::size_t i = 0; i < to.size(); ++i) {
    if (strides[i] == wanted && to[i] > 1) return i;
  }
  return last_axis(to);
}

/// What a node asks of the layout of its input, given what its own readers ask of it.
std::optional<ValueLayout> asked_of_input(const Node& node, const Node& input,
                                          std::optional<ValueLayout> asked) {
  if (has_filter(node)) {
    const std::size_t channels = node.as<Linear>() != nullptr ? last_axis(input.shape) : 1;
    return ValueLayout{channels, !input.is_constant};
  }
  if (node.as<Roi>() != nullptr)
    return input.shape.size() == 4 ? std::optional(ValueLayout{1}) : std::nullopt;
  if (node.as<EmbeddingBags>() != nullptr) return ValueLayout{last_axis(input.shape)};
  if (!asked || input.shape.empty() || node.as<Pack>() != nullptr) return std::nullopt;
  if (const auto* permute = node.as<Permute>())
    asked->inner_axis = static_cast<std::size_t>(permute->order[asked->inner_axis]);
  if (node.as<Reshape>() != nullptr)
    return ValueLayout{axis_after_reshape(node.shape, asked->inner_axis, input.shape)};
  return asked;
}

std::size_t axis_of_least_stride(const Dims& shape, const Dims& strides) {
  std::optional<std::size_t> best;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] > 0 && (!best || strides[axis] < strides[*best])) best = axis;
  }
  return best.value_or(last_axis(shape));
}

/// The inner axis that a node's kernel writes fastest, or that a view has.
std::size_t natural_axis(const Graph& graph, const Node& node, const std::vector<ValueLayout>& layouts) {
  if (node.inputs.empty() || node.as<Linear>() != nullptr || node.as<Pack>() != nullptr ||
      node.as<EmbeddingBags>() != nullptr)
    return last_axis(node.shape);
  if (has_filter(node)) return 1;
  const auto weight = [&](Id input) {
    return std::pair(!graph[input].is_constant,
                     graph[input].shape.empty() ? 0 : detail::element_count(graph[input].shape));
  };
  const Id main = node.as<Roi>() != nullptr ? node.inputs[0] : std::ranges::max(node.inputs, {}, weight);
  const std::size_t axis = layouts[main].inner_axis;
  if (const auto* permute = node.as<Permute>(); permute != nullptr && !node.shape.empty())
    return static_cast<std::size_t>(inverse(permute->order)[axis]);
  return node.as<Reshape>() != nullptr ? axis_after_reshape(graph[main].shape, axis, node.shape) : axis;
}

}  // namespace

bool writes_any_layout(const Graph& graph, const Group& group) {
  return !group.producer || graph[*group.producer].as<Pointwise>() != nullptr;
}

std::vector<ValueLayout> choose_layouts(const Graph& graph, const Fusion& fusion,
                                        const std::map<Id, Dims>& input_strides) {
  std::vector<std::optional<ValueLayout>> asked(graph.size());
  for (Id id = graph.size(); id-- > 0;) {
    for (const Id input : graph[id].inputs) {
      if (!asked[input] || has_filter(graph[id]))
        asked[input] = asked_of_input(graph[id], graph[input], asked[id]);
    }
  }

  std::vector<ValueLayout> layouts(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const Group* group = fusion.ending_at(id);
    std::size_t axis = natural_axis(graph, node, layouts);
    if (node.as<Input>() != nullptr) axis = axis_of_least_stride(node.shape, input_strides.at(id));
    if (group != nullptr && group->producer && group->producer != id)
      axis = layouts[*group->producer].inner_axis;
    const bool is_free = group != nullptr ? writes_any_layout(graph, *group)
                                          : node.as<Concat>() != nullptr || node.as<Reshape>() != nullptr;
    const ValueLayout wish = asked[id].value_or(ValueLayout{axis});
    layouts[id] = is_free || wish.inner_axis == axis ? wish : ValueLayout{axis};
  }
  return layouts;
}

Dims strides_of(const Node& node, const ValueLayout& layout) {
  const Dims order = order_ending_with(layout.inner_axis, node.shape.size());
  Dims stored = permuted(node.shape, order);
  const auto vector = static_cast<i64>(16 / size_of(node.dtype));
  // Images of up to four channels have kernels that read them dense.
  constexpr i64 most_dense_channels = 4;
  if (layout.pads_rows && stored.size() > 1 && stored[stored.size() - 1] > most_dense_channels)
    stored[stored.size() - 1] = round_up(stored[stored.size() - 1], vector);
  return permuted(detail::dense_strides(stored), inverse(order));
}

}  // namespace kstamp::graph
