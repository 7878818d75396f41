#include "graph/problems.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "graph/absorb.hpp"
#include "graph/epilogue.hpp"
#include "kstamp/conv.hpp"
#include "kstamp/conv_transpose.hpp"
#include "kstamp/embedding_tables.hpp"
#include "kstamp/linear.hpp"
#include "kstamp/norm.hpp"
#include "kstamp/pack.hpp"
#include "kstamp/pool.hpp"
#include "kstamp/resize.hpp"
#include "kstamp/roi.hpp"
#include "plan/access.hpp"
#include "plan/call.hpp"
#include "plan/epilogue_op.hpp"

namespace kstamp::graph {
namespace {

Dims extents_between(const Dims& shape, std::size_t first, std::size_t end) {
  Dims part;
  for (std::size_t axis = first; axis < end; ++axis) part.push_back(shape[axis]);
  return part;
}

/// An epilogue's tensor in the shape of its broadcast. `view` has the result's shape.
View as_operand(View view, Broadcast broadcast) {
  const std::size_t last = view.shape.size() - 1;
  if (broadcast == Broadcast::element) return view;
  if (broadcast == Broadcast::image_channel) {
    view.shape = {view.shape[0], view.shape[last]};
    view.strides = {view.strides[0], view.strides[last]};
    return view;
  }
  view.shape = {broadcast == Broadcast::channel ? view.shape[last] : 1};
  view.strides = {view.strides[last]};
  view.is_batched = false;
  return view;
}

Broadcast broadcast_of(const View& view) {
  const auto varies = [&](std::size_t axis) { return view.shape[axis] > 1 && view.strides[axis] != 0; };
  const std::size_t last = view.shape.size() - 1;
  for (std::size_t axis = 1; axis < last; ++axis) {
    if (varies(axis)) return Broadcast::element;
  }
  if (varies(0)) return last >= 2 ? Broadcast::image_channel : Broadcast::element;
  return varies(last) ? Broadcast::channel : Broadcast::scalar;
}

/// Such an op has its statistics before it writes a result, which then depends on one element alone.
bool normalises(const Node& node) {
  return node.as<GroupNorm>() != nullptr || node.as<LayerNorm>() != nullptr || node.as<Softmax>() != nullptr;
}

/// Visits the operation of a kernel's producer. A descriptor has the graph's axes in `order_`: channels last,
/// or the result's innermost axis last where the op has no channels of its own.
class StepMaker {
 public:
  StepMaker(const Graph& graph, const Placement& placement, const Kernel& kernel, const Options& options)
      : graph_(graph), placement_(placement), kernel_(kernel), options_(options) {}

  ProgramStep make() {
    const Group* group = kernel_.group;
    if (group != nullptr && group->producer) x_ = *group->producer;
    const Problem problem = group == nullptr  ? pointwise(kernel_.source)
                            : group->producer ? std::visit(*this, graph_[x_].operation)
                                              : chain(*group);
    ProgramStep step{{problem, names_in(graph_, kernel_), prepares()}};
    for (const Argument& argument : problem.arguments()) step.views.push_back(views_.at(argument.name));
    step.read_by_element = std::move(read_by_element_);
    if (group == nullptr || !group->producer || normalises(graph_[x_])) step.read_by_element.insert("input");
    return step;
  }

  Problem operator()(const Pointwise& /*cast of integers*/) { return pointwise(in(0)); }

  Problem operator()(const Resample& op) {
    order_by(kernel_.result);
    PointwiseDescriptor descriptor{.shape = permuted(op.shape, order_),
                                   .input = bind("input", in(0)).shape,
                                   .step = permuted(op.step, order_),
                                   .offset = permuted(op.offset, order_),
                                   .divisor = permuted(op.divisor, order_),
                                   .border = op.border,
                                   .fill = op.fill};
    return finish(descriptor);
  }

  Problem operator()(const Conv& op) {
    auto descriptor = convolution<ConvDescriptor>(op);
    if (kernel_.mean != nullptr) {
      const View& mean = view(kernel_.mean->result());
      views_["output_mean"] = as_operand(in_order(mean), Broadcast::image_channel);
      descriptor.mean_dtype = mean.dtype;
    }
    return finish(descriptor);
  }

  Problem operator()(const ConvTranspose& op) {
    auto descriptor = convolution<ConvTransposeDescriptor>(op);
    descriptor.output_padding = op.output_padding;
    return finish(descriptor);
  }

  Problem operator()(const Linear& /*op*/) {
    keep_order();
    const Dims shape = bind("input", in(0)).shape;
    views_["weight"] = in(1);
    return finish(LinearDescriptor{.rows = extents_between(shape, 0, shape.size() - 1),
                                   .in_features = in(1).shape[1],
                                   .out_features = in(1).shape[0],
                                   .math = math(options_.linear_math)});
  }

  Problem operator()(const Pool& op) {
    if (op.is_max) return finish(pool<MaxPoolDescriptor>(op));
    auto descriptor = pool<AvgPoolDescriptor>(op);
    descriptor.count_include_pad = op.count_include_pad;
    return finish(descriptor);
  }

  Problem operator()(const Resize& op) {
    return finish(image(
        ResizeDescriptor{.output = op.output, .step = op.step, .offset = op.offset, .divisor = op.divisor}));
  }

  Problem operator()(const GroupNorm& op) {
    return finish(image(GroupNormDescriptor{.groups = op.groups, .eps = op.eps}));
  }

  Problem operator()(const LayerNorm& op) {
    keep_order();
    return finish(LayerNormDescriptor{
        .shape = bind("input", in(0)).shape, .axes = op.axes, .rms = op.rms, .eps = op.eps});
  }

  Problem operator()(const Reduce& op) {
    order_by(in(0));
    return finish(ReduceDescriptor{
        .shape = bind("input", in(0)).shape, .axes = moved(op.axes), .reduction = op.reduction});
  }

  Problem operator()(const Softmax& op) {
    order_by(in(0));
    return finish(
        SoftmaxDescriptor{.shape = bind("input", in(0)).shape, .axes = moved(op.axes), .log = op.log});
  }

  Problem operator()(const Roi& op) {
    if (!op.is_align) return finish(roi(op, RoiPoolDescriptor{.argmax = false}));
    return finish(roi(op, RoiAlignDescriptor{.sampling_ratio = op.sampling_ratio, .aligned = op.aligned}));
  }

  Problem operator()(const Pack& op) {
    PackDescriptor descriptor{.dtype = in(0).dtype};
    if (op.dtype != descriptor.dtype) descriptor.output_dtype = op.dtype;
    for (std::size_t i = 0; i < graph_[x_].inputs.size(); ++i) {
      descriptor.shapes.push_back(in(i).shape);
      views_[text("input{}", i)] = in(i);
    }
    views_["output"] = kernel_.result;
    descriptor.tensors = layouts();
    return descriptor;
  }

  Problem operator()(const EmbeddingBags& op) {
    EmbeddingTablesDescriptor descriptor{.dtype = in(0).dtype,
                                         .index = in(1).dtype,
                                         .num_bags = kernel_.result.shape[0],
                                         .mode = op.mode,
                                         .per_sample_weights = op.has_weights,
                                         .include_last_offset = op.include_last_offset,
                                         .out_of_range = op.out_of_range};
    const std::vector<EmbeddingBags::Inputs> tables = op.sort_out(graph_[x_].inputs);
    for (std::size_t i = 0; i < tables.size(); ++i) {
      const auto take = [&](std::string_view name, Id id) -> const View& {
        return views_[text("{}{}", name, i)] = view(id);
      };
      const Dims& table = take("table", tables[i].table).shape;
      const Dims& indices = take("indices", tables[i].indices).shape;
      if (tables[i].offsets) descriptor.offset = take("offsets", *tables[i].offsets).dtype;
      if (tables[i].weights) take("per_sample_weights", *tables[i].weights);
      descriptor.num_embeddings.push_back(table[0]);
      descriptor.embedding_dim.push_back(table[1]);
      descriptor.total_indices.push_back(detail::element_count(indices));
      descriptor.bag_length.push_back(tables[i].offsets ? 0 : indices[1]);
      descriptor.padding_idx.push_back(op.tables[i].padding_idx);
    }
    views_["output"] = kernel_.result;
    descriptor.tensors = layouts();
    return descriptor;
  }

  Problem operator()(const auto& /*view or source*/) {
    throw Error(ErrorKind::invalid_problem, "a node that computes nothing was given a kernel");
  }

 private:
  bool is_constant() const { return placement_.buffers[kernel_.result.buffer].is_constant; }
  bool prepares() const { return is_constant() && !options_.weights_change; }
  const View& view(Id id) const { return placement_.views[id].value(); }
  const View& in(std::size_t index) const {
    return view(index == 0 && kernel_.prologue != nullptr ? start_of(graph_, *kernel_.prologue)
                                                          : graph_[x_].inputs[index]);
  }
  Math math(Math allowed) const {
    return in(0).dtype == DType::f32 && !is_constant() ? allowed : Math::exact;
  }

  void keep_order() { order_ = order_ending_with(Dims::max_rank, kernel_.result.shape.size()); }

  void order_by(const View& view) {
    keep_order();
    for (std::size_t axis = 1; axis < view.shape.size(); ++axis) {
      if (view.shape[axis] > 1 && view.strides[axis] == 1)
        order_ = order_ending_with(axis, view.shape.size());
    }
  }

  Dims moved(const Dims& axes) const { return permuted(inverse(order_), axes); }

  View in_order(View view) const {
    if (!view.shape.empty()) return permuted(view, order_);
    view.shape = view.strides = {1};
    return view;
  }

  /// A value, repeated to the shape of another.
  View spread(Id id, const View& like) const {
    View whole = expanded(view(id), like.shape);
    whole.is_batched = like.is_batched;
    return whole;
  }

  const View& bind(const std::string& name, const View& view) { return views_[name] = in_order(view); }

  Problem pointwise(const View& input) {
    order_by(kernel_.result);
    return finish(PointwiseDescriptor{.shape = bind("input", input).shape});
  }

  Problem chain(const Group& group) {
    x_ = start_of(graph_, group);
    return pointwise(spread(x_, kernel_.result));
  }

  template <class Descriptor>
  Descriptor image(Descriptor descriptor) {
    const Dims& shape = in(0).shape;
    order_ = order_ending_with(1, shape.size());
    bind("input", in(0));
    descriptor.layout = Layout::channels_last;
    descriptor.batch = shape[0];
    descriptor.input = extents_between(shape, 2, shape.size());
    if constexpr (requires { descriptor.channels; }) descriptor.channels = shape[1];
    return descriptor;
  }

  template <class Descriptor>
  Descriptor windowed(const Window& window) {
    Descriptor descriptor = image(Descriptor{});
    descriptor.kernel = window.kernel;
    descriptor.stride = window.stride;
    descriptor.padding = window.padding;
    if (window.padding_end != window.padding) descriptor.padding_end = window.padding_end;
    descriptor.dilation = window.dilation;
    return descriptor;
  }

  template <class Descriptor>
  Descriptor convolution(const auto& op) {
    auto descriptor = windowed<Descriptor>(op.window);
    bind("weight", in(1));
    descriptor.in_channels = in(0).shape[1];
    descriptor.out_channels = kernel_.result.shape[1];
    descriptor.groups = op.groups;
    descriptor.math = math(options_.network.math);
    return descriptor;
  }

  template <class Descriptor>
  Descriptor pool(const Pool& op) {
    auto descriptor = windowed<Descriptor>(op.adaptive.empty() ? op.window : Window{});
    descriptor.ceil_mode = op.ceil_mode;
    descriptor.adaptive = op.adaptive;
    return descriptor;
  }

  template <class Descriptor>
  Descriptor roi(const Roi& op, Descriptor descriptor) {
    views_["rois"] = in(1);
    descriptor.num_rois = in(1).shape[0];
    descriptor.pooled = op.pooled;
    descriptor.spatial_scale = op.spatial_scale;
    return image(descriptor);
  }

  template <class Descriptor>
  void add_epilogue(Descriptor& descriptor) {
    if (kernel_.result.dtype != descriptor.dtype) descriptor.output_dtype = kernel_.result.dtype;
    if (kernel_.group == nullptr) return;
    const auto broadcast = [&](Id id) { return broadcast_of(in_order(spread(id, kernel_.result))); };
    GroupEpilogue epilogue = make_epilogue(graph_, kernel_.group->epilogue, x_, descriptor.dtype, broadcast);
    for (const auto& [id, name] : epilogue.tensors) {
      views_[name] = as_operand(in_order(spread(id, kernel_.result)), broadcast(id));
      if (broadcast(id) == Broadcast::element) read_by_element_.insert(name);
    }
    descriptor.epilogue = std::move(epilogue.steps);
    descriptor.operands = std::move(epilogue.operands);
  }

  template <class Descriptor>
  void add_prologue(Descriptor& descriptor) {
    if (kernel_.prologue == nullptr) return;
    const auto broadcast = [&](Id id) {
      return is_gate(graph_[id], in(0).shape) ? Broadcast::image_channel
                                              : broadcast_of(in_order(spread(id, in(0))));
    };
    GroupEpilogue prologue = make_epilogue(graph_, kernel_.prologue->epilogue,
                                           start_of(graph_, *kernel_.prologue), descriptor.dtype, broadcast);
    for (const auto& [id, name] : prologue.tensors)
      views_[detail::prologue_argument(name)] = as_operand(in_order(spread(id, in(0))), broadcast(id));
    descriptor.prologue = std::move(prologue.steps);
    descriptor.prologue_operands = std::move(prologue.operands);
  }

  i64 alignment_of(const View& view) const {
    return lowest_bit(static_cast<i64>(view.byte_offset()) | placement_.buffers[view.buffer].align | 16);
  }

  TensorLayout layout_of(const View& view) const {
    TensorLayout layout{view.strides, alignment_of(view)};
    for (i64 axis = std::ssize(view.shape), tight = 1; axis-- > 0;) {
      const auto at = static_cast<std::size_t>(axis);
      if (view.shape[at] == 1) layout.strides[at] = tight;
      tight = layout.strides[at] * view.shape[at];
    }
    if (layout.strides == detail::dense_strides(view.shape)) layout.strides = {};
    return layout;
  }

  TensorLayouts layouts() const {
    TensorLayouts all;
    for (const auto& [name, view] : views_) {
      if (const TensorLayout layout = layout_of(view); layout != TensorLayout{}) all[name] = layout;
    }
    return all;
  }

  /// Whether a pointwise kernel takes its shapes at launch. Weights come in hundreds of shapes.
  bool is_general() const {
    constexpr i64 few_elements = 1 << 16;
    if (!is_constant()) return options_.shares_kernels;
    return prepares() || detail::element_count(kernel_.result.shape) <= few_elements;
  }

  /// The problem that serves every size up to the next power of two along each axis, if one takes these
  /// views.
  template <class Descriptor>
  std::optional<Problem> with_dynamic_extents(Descriptor descriptor) const try {
    for (std::size_t axis = 0; axis < descriptor.input.size(); ++axis)
      descriptor.input[axis] =
          static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(descriptor.input[axis])));
    descriptor.dynamic = {"input"};
    const Problem dense = descriptor;
    std::array<Tensor, detail::max_slots> tensors;
    std::array<const Tensor*, detail::max_slots> slots{};
    const std::vector<detail::Slot>& wanted = detail::Access::op(dense).signature().slots();
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i].used) continue;
      const View& view = views_.at(wanted[i].name);
      tensors[i] = {reinterpret_cast<void*>(alignment_of(view)), view.dtype, view.shape, view.strides};
      slots[i] = &tensors[i];
    }
    descriptor.tensors = detail::read_layouts(detail::Access::op(dense), slots);
    return descriptor;
  } catch (const Error&) {
    return std::nullopt;
  }

  template <class Descriptor>
  Problem finish(Descriptor descriptor) {
    descriptor.dtype = views_.at("input").dtype;
    bind("output", kernel_.result);
    if constexpr (requires { descriptor.epilogue; }) add_epilogue(descriptor);
    if constexpr (requires { descriptor.prologue; }) add_prologue(descriptor);
    if (std::is_same_v<Descriptor, PointwiseDescriptor> && is_general()) descriptor.strategy = "general";
    if constexpr (requires { descriptor.dynamic; }) {
      if (options_.shares_kernels && detail::element_count(descriptor.input) > 1) {
        if (const std::optional<Problem> shared = with_dynamic_extents(descriptor)) return *shared;
      }
    }
    descriptor.tensors = layouts();
    return descriptor;
  }

  const Graph& graph_;
  const Placement& placement_;
  const Kernel& kernel_;
  const Options& options_;
  Id x_ = 0;  ///< The value that the epilogue starts from.
  Dims order_;
  std::map<std::string, View> views_;  ///< By argument.
  std::set<std::string> read_by_element_;
};

}  // namespace

ProgramStep make_step(const Graph& graph, const Placement& placement, const Kernel& kernel,
                      const Options& options) {
  return StepMaker(graph, placement, kernel, options).make();
}

std::vector<std::string> names_in(const Graph& graph, const Kernel& kernel) {
  if (kernel.group == nullptr) return {kernel.name};
  std::vector<std::string> names;
  std::set<std::string_view> seen;
  // A name follows those that were merged into it. Merges nest too deep for recursion.
  const auto add_node = [&](Id id) {
    std::vector<std::pair<const std::string*, std::size_t>> path;  // Each with its next merged name.
    const auto enter = [&](const std::string& name) {
      if (seen.insert(name).second) path.emplace_back(&name, 0);
    };
    enter(graph[id].name);
    while (!path.empty()) {
      auto& [name, next] = path.back();
      const auto merged = graph.merged_names.find(*name);
      if (merged != graph.merged_names.end() && next < merged->second.size()) {
        enter(merged->second[next++]);
      } else {
        names.push_back(*name);
        path.pop_back();
      }
    }
  };
  for (const Group* group : {kernel.prologue, kernel.group, kernel.mean}) {
    if (group == nullptr) continue;
    if (group->producer) add_node(*group->producer);
    std::ranges::for_each(group->epilogue, add_node);
  }
  return names;
}

}  // namespace kstamp::graph
