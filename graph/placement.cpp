#include "graph/placement.hpp"

#include "graph/layout.hpp"
#include "plan/signature.hpp"

namespace kstamp::graph {
namespace {

class Placer {
 public:
  Placer(const Graph& graph, const Fusion& fusion, const Batching& batching,
         const std::vector<Argument>& arguments, const Options& options)
      : graph_(graph), fusion_(fusion), batching_(batching), options_(options) {
    placement_.views.resize(graph.size());
    std::map<Id, Dims> input_strides;
    const auto add_argument = [&](Id id) {
      const std::size_t index = placement_.buffers.size();
      const Argument& argument = arguments[index];
      placement_.buffers.push_back({.bytes = argument.bytes, .align = argument.align, .argument = index});
      return View{index, 0, argument.dtype, argument.shape, argument.strides, batching.is_batched[id]};
    };
    for (Id id = 0; id < graph.size(); ++id) {
      if (graph[id].as<Input>() == nullptr) continue;
      placement_.views[id] = add_argument(id);
      placement_.buffers.back().is_constant = graph[id].is_constant;
      input_strides[id] = view(id).strides;
    }
    for (const Output& output : graph.outputs) outputs_.push_back(add_argument(output.value));
    layouts_ = choose_layouts(graph, fusion, input_strides);
  }

  /// From the outputs back, each concatenation and each output offers its memory to the values that fill it.
  void offer_destinations() {
    for (std::size_t i = 0; i < outputs_.size(); ++i) offer(graph_.outputs[i].value, outputs_[i]);
    for (Id id = graph_.size(); id-- > 0;) {
      const Node& node = graph_[id];
      if (node.as<Concat>() != nullptr) {
        const std::vector<View> parts = parts_of(id);
        for (std::size_t i = 0; i < parts.size(); ++i) offer(node.inputs[i], parts[i]);
      } else if (const auto* permute = node.as<Permute>(); permute != nullptr && placement_.views[id]) {
        offer(node.inputs[0], permuted(view(id), inverse(permute->order)));
      } else if (node.as<Reshape>() != nullptr && placement_.views[id]) {
        if (const auto before = reshaped(view(id), graph_[node.inputs[0]].shape))
          offer(node.inputs[0], *before);
      }
    }
  }

  Placement list_kernels() && {
    for (Id id = 0; id < graph_.size(); ++id) place_node(id);
    for (std::size_t i = 0; i < outputs_.size(); ++i)
      copy(view(graph_.outputs[i].value), outputs_[i], graph_.outputs[i].name);
    return std::move(placement_);
  }

 private:
  const View& view(Id id) const { return placement_.views[id].value(); }

  View allocate(Id id, const ValueLayout& layout) {
    const Node& node = graph_[id];
    const Dims strides = strides_of(node, layout);
    const auto elements = static_cast<std::size_t>(detail::element_span(node.shape, strides));
    placement_.buffers.push_back({.bytes = elements * size_of(node.dtype), .is_constant = node.is_constant});
    return {placement_.buffers.size() - 1, 0, node.dtype, node.shape, strides, batching_.is_batched[id]};
  }

  /// The memory that a value was offered, or else its own.
  const View& destination(Id id) {
    if (!placement_.views[id]) placement_.views[id] = allocate(id, layouts_[id]);
    return view(id);
  }

  std::vector<View> parts_of(Id concat) {
    const std::size_t axis = graph_[concat].as<Concat>()->axis;
    std::vector<View> parts;
    i64 start = 0;
    for (const Id input : graph_[concat].inputs) {
      parts.push_back(narrowed(destination(concat), axis, start, graph_[input].shape[axis]));
      start += graph_[input].shape[axis];
    }
    return parts;
  }

  /// A dense convolution stages its results in shared memory, and can write whole planes from there.
  bool writes_as_fast(const Group& group, const View& offered) const {
    const Conv* conv = group.producer ? graph_[*group.producer].as<Conv>() : nullptr;
    return writes_any_layout(graph_, group) ||
           (conv != nullptr && conv->groups == 1 && !options_.shares_kernels &&
            offered.strides == detail::dense_strides(offered.shape));
  }

  void offer(Id id, View offered) {
    const Node& node = graph_[id];
    const Group* group = fusion_.ending_at(id);
    const bool hands_on = node.as<Reshape>() != nullptr || node.as<Permute>() != nullptr;
    if (placement_.views[id] || node.is_constant != placement_.buffers[offered.buffer].is_constant ||
        (group == nullptr && !hands_on && node.as<Concat>() == nullptr)) {
      return;
    }
    // Another layout would slow its kernel, or its other readers, by more than a transposing copy takes.
    const std::size_t inner = layouts_[id].inner_axis;
    const bool has_its_layout = node.shape.empty() || node.shape[inner] == 1 || offered.strides[inner] == 1;
    const bool takes_any =
        fusion_.reads[id] == 1 && (hands_on || (group != nullptr && writes_as_fast(*group, offered)));
    if (!has_its_layout && !takes_any) return;
    offered.is_batched = batching_.is_batched[id];
    placement_.views[id] = offered;
  }

  void copy(const View& source, View target, const std::string& name) {
    target.is_batched = source.is_batched;
    if (!are_same_elements(source, target)) placement_.kernels.push_back({nullptr, source, target, name});
  }

  /// The value of a view's node is `found`, which is copied if the node has taken other memory.
  void settle(Id id, View found) {
    found.is_batched = batching_.is_batched[id];
    if (!placement_.views[id]) placement_.views[id] = found;
    copy(found, view(id), graph_[id].name);
  }

  void place_reshape(Id id) {
    const Node& node = graph_[id];
    const View source = view(node.inputs[0]);
    if (const auto found = reshaped(source, node.shape)) return settle(id, *found);
    // The copy has the input's shape, in which a dense buffer can always be seen.
    const View wanted = placement_.views[id] ? view(id) : allocate(id, layouts_[id]);
    const View target = reshaped(wanted, source.shape) ? wanted : allocate(id, {node.shape.size() - 1});
    copy(source, reshaped(target, source.shape).value(), node.name);
    settle(id, target);
  }

  void place_node(Id id) {
    const Node& node = graph_[id];
    if (const Group* group = fusion_.ending_at(id)) {
      placement_.kernels.push_back({.group = group, .result = destination(id)});
    } else if (node.as<Weight>() != nullptr) {
      placement_.views[id] = allocate(id, {node.shape.size()});
      placement_.buffers.back().weight = id;
    } else if (const auto* slice = node.as<Slice>()) {
      settle(id, sliced(view(node.inputs[0]), *slice));
    } else if (node.as<Expand>() != nullptr) {
      settle(id, expanded(view(node.inputs[0]), node.shape));
    } else if (const auto* permute = node.as<Permute>()) {
      settle(id, permuted(view(node.inputs[0]), permute->order));
    } else if (node.as<Reshape>() != nullptr) {
      place_reshape(id);
    } else if (node.as<Concat>() != nullptr) {
      const std::vector<View> parts = parts_of(id);
      for (std::size_t i = 0; i < parts.size(); ++i) copy(view(node.inputs[i]), parts[i], node.name);
    }
  }

  const Graph& graph_;
  const Fusion& fusion_;
  const Batching& batching_;
  const Options& options_;
  std::vector<ValueLayout> layouts_;
  std::vector<View> outputs_;
  Placement placement_;
};

}  // namespace

Placement place(const Graph& graph, const Fusion& fusion, const Batching& batching,
                const std::vector<Argument>& arguments, const Options& options) {
  Placer placer(graph, fusion, batching, arguments, options);
  if (options.fuses) placer.offer_destinations();
  return std::move(placer).list_kernels();
}

}  // namespace kstamp::graph
