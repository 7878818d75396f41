// Type and shape inference.
#include "graph/graph.hpp"

#include <algorithm>
#include <bitset>

#include "base/text.hpp"
#include "plan/signature.hpp"

namespace kstamp::graph {
namespace {

constexpr i64 max_elements = i64{1} << 48;

template <class... Args>
void require(bool holds, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!holds) fail(ErrorKind::invalid_problem, format, args...);
}

void check_shape(const Dims& shape) {
  i64 count = 1;
  for (const i64 extent : shape) {
    require(extent >= 0, "the shape {} has a negative extent", to_string(shape));
    if (extent == 0) fail(ErrorKind::unsupported, "the shape {} has no elements", to_string(shape));
    if (extent > max_elements / count)
      fail(ErrorKind::unsupported, "the shape {} has more than 2^48 elements", to_string(shape));
    count *= extent;
  }
}

void check_list(std::string_view name, const Dims& list, std::size_t rank, i64 least) {
  require(list.size() == rank, "{} is {}, but needs {} values", name, to_string(list), rank);
  for (const i64 value : list) {
    require(value >= least && value <= max_int32, "{} is {}, but its values must be from {} to {}", name,
            to_string(list), least, max_int32);
  }
}

void check_axes(const Dims& axes, const Dims& shape) {
  std::bitset<Dims::max_rank> seen;
  for (const i64 axis : axes) {
    const auto index = static_cast<std::size_t>(axis);
    require(index < shape.size() && !seen[index], "the axes {} are not different axes of the shape {}",
            to_string(axes), to_string(shape));
    seen[index] = true;
  }
}

/// Sets a node's type and shape. They start as those of its first input.
class Inference {
 public:
  Inference(const Graph& graph, Node& node) : graph_(graph), node_(node), shape_(node.shape) {}

  void operator()(const Input& op) { start(op.dtype, op.shape); }
  void operator()(const Weight& op) { start(op.dtype, op.shape); }
  void operator()(const Scalar& op) { start(op.dtype, {}); }

  void operator()(const Reshape& op) {
    takes(1);
    check_shape(op.shape);
    require(detail::element_count(op.shape) == detail::element_count(shape_), "{} cannot be reshaped to {}",
            to_string(shape_), to_string(op.shape));
    shape_ = op.shape;
  }

  void operator()(const Permute& op) {
    takes(1);
    check_list("the order", op.order, shape_.size(), 0);
    check_axes(op.order, shape_);
    for (std::size_t i = 0; i < shape_.size(); ++i)
      shape_[i] = in(0).shape[static_cast<std::size_t>(op.order[i])];
  }

  void operator()(const Slice& op) {
    takes(1);
    check_list("the start", op.start, shape_.size(), 0);
    check_list("the step", op.step, shape_.size(), 1);
    check_list("the shape", op.shape, shape_.size(), 0);
    for (std::size_t i = 0; i < shape_.size(); ++i) {
      require(op.start[i] + (op.shape[i] - 1) * op.step[i] < shape_[i],
              "a slice {} from {} leaves the shape {}", to_string(op.shape), to_string(op.start),
              to_string(shape_));
    }
    shape_ = op.shape;
  }

  void operator()(const Expand& op) {
    takes(1);
    bool fits = op.shape.size() == shape_.size();
    for (std::size_t i = 0; fits && i < shape_.size(); ++i) fits = shape_[i] == 1 || shape_[i] == op.shape[i];
    require(fits, "{} cannot be expanded to {}", to_string(shape_), to_string(op.shape));
    shape_ = op.shape;
  }

  void operator()(const Concat& op) {
    require(!node_.inputs.empty(), "there is nothing to concatenate");
    require(op.axis < shape_.size(), "the shape {} has no axis {}", to_string(shape_), op.axis);
    for (std::size_t i = 1; i < node_.inputs.size(); ++i) {
      Dims other = in(i).shape;
      if (other.size() == shape_.size()) other[op.axis] = shape_[op.axis];
      require(other == shape_, "{} and {} cannot be concatenated on axis {}", to_string(in(0).shape),
              to_string(in(i).shape), op.axis);
      same_type(i);
      shape_[op.axis] += in(i).shape[op.axis];
      check_shape(shape_);
    }
  }

  void operator()(const Pointwise& op) {
    takes(info_of(op.function).arity);
    shape_ = {};
    std::optional<DType> dtype = op.dtype;
    for (std::size_t i = 0; i < node_.inputs.size(); ++i) {
      if (in(i).as<Scalar>() != nullptr) continue;
      if (op.function != Function::identity) needs_float(in(i).dtype);
      if (!dtype && (i > 0 || op.function != Function::where)) dtype = in(i).dtype;
      if (shape_.empty()) shape_ = in(i).shape;
      for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        const i64 extent = in(i).shape[axis];
        require(extent == shape_[axis] || extent == 1 || shape_[axis] == 1, "{} and {} do not broadcast",
                to_string(shape_), to_string(in(i).shape));
        shape_[axis] = std::max(shape_[axis], extent);
      }
    }
    node_.dtype = dtype.value_or(in(node_.inputs.size() - 1).dtype);
    needs_float(node_.dtype);
  }

  void operator()(const Pack& op) {
    i64 count = 0;
    for (std::size_t i = 0; i < node_.inputs.size(); ++i) {
      const Dims& shape = in(i).shape;
      count += shape[0] * shape[1] * round_up(shape[2], 16 / static_cast<i64>(size_of(op.dtype)));
    }
    node_.dtype = op.dtype;
    shape_ = {count};
  }

  void operator()(const Resample& op) {
    takes_floats(1);
    check_list("the shape", op.shape, shape_.size(), 0);
    check_list("the step", op.step, shape_.size(), -max_int32);
    check_list("the offset", op.offset, shape_.size(), -max_int32);
    check_list("the divisor", op.divisor, shape_.size(), 1);
    shape_ = op.shape;
  }

  void operator()(const Resize& op) {
    takes_floats(1);
    check_list("the output", op.output, spatial_rank(), 0);
    for (std::size_t i = 0; i < op.output.size(); ++i) shape_[2 + i] = op.output[i];
  }

  void operator()(const Conv& op) {
    const Dims& weight = filter(op.window, op.groups);
    require(weight[1] * op.groups == shape_[1] && weight[0] % op.groups == 0,
            "the weight {} does not fit the input {} with {} groups", to_string(weight), to_string(shape_),
            op.groups);
    shape_[1] = weight[0];
    slide(op.window, false);
  }

  void operator()(const ConvTranspose& op) {
    const Dims& weight = filter(op.window, op.groups);
    require(weight[0] == shape_[1] && weight[0] % op.groups == 0,
            "the weight {} does not fit the input {} with {} groups", to_string(weight), to_string(shape_),
            op.groups);
    check_list("the output padding", op.output_padding, spatial_rank(), 0);
    shape_[1] = weight[1] * op.groups;
    const Window& w = op.window;
    for (std::size_t i = 0; i < w.kernel.size(); ++i) {
      shape_[2 + i] = (shape_[2 + i] - 1) * w.stride[i] + reach(w, i) - w.padding[i] - w.padding_end[i] +
                      op.output_padding[i];
    }
  }

  void operator()(const Linear& /*op*/) {
    takes_floats(2);
    same_type(1);
    const Dims& weight = in(1).shape;
    require(shape_.size() >= 2 && shape_.size() <= 5 && weight.size() == 2 &&
                weight[1] == shape_[shape_.size() - 1],
            "the weight {} does not fit the input {}", to_string(weight), to_string(shape_));
    shape_[shape_.size() - 1] = weight[0];
  }

  void operator()(const Pool& op) {
    takes_floats(1);
    if (op.adaptive.empty()) {
      check_window(op.window);
      slide(op.window, op.ceil_mode);
      return;
    }
    check_list("the output", op.adaptive, spatial_rank(), 1);
    for (std::size_t i = 0; i < op.adaptive.size(); ++i) shape_[2 + i] = op.adaptive[i];
  }

  void operator()(const GroupNorm& op) {
    takes_floats(1);
    spatial_rank();
    require(op.groups >= 1 && shape_[1] % op.groups == 0, "{} groups do not divide {} channels", op.groups,
            shape_[1]);
  }

  void operator()(const LayerNorm& op) {
    takes_floats(1);
    require(op.axes >= 1 && op.axes <= static_cast<i64>(shape_.size()), "the shape {} has no last {} axes",
            to_string(shape_), op.axes);
  }

  void operator()(const Reduce& op) {
    takes_axes(op.axes);
    for (const i64 axis : op.axes) shape_[static_cast<std::size_t>(axis)] = 1;
  }

  void operator()(const Softmax& op) { takes_axes(op.axes); }

  void operator()(const Roi& op) {
    takes_floats(2);
    const Dims& boxes = in(1).shape;
    require(shape_.size() == 4, "the input is {}, but must be [N, C, H, W]", to_string(shape_));
    require(boxes.size() == 2 && boxes[1] == 5 && in(1).dtype == DType::f32,
            "the boxes are {} {}, but must be f32 [R, 5]", to_string(in(1).dtype), to_string(boxes));
    check_list("the pooled size", op.pooled, 2, 1);
    shape_ = {boxes[0], shape_[1], op.pooled[0], op.pooled[1]};
  }

  void operator()(const EmbeddingBags& op) {
    std::size_t count = 0;
    for (const EmbeddingBags::Table& table : op.tables) count += 2U + table.has_offsets + op.has_weights;
    require(count > 0, "it has no table");
    takes_floats(count);
    require(!op.has_weights || op.mode == BagMode::sum, "per-sample weights need the mode sum");
    shape_ = {0, 0};
    const std::vector<EmbeddingBags::Inputs> tables = op.sort_out(node_.inputs);
    for (std::size_t i = 0; i < tables.size(); ++i) {
      const i64 bags = count_bags(tables[i], op.include_last_offset);
      const Dims& table = graph_[tables[i].table].shape;
      const i64 padding = op.tables[i].padding_idx.value_or(0);
      require(padding >= -table[0] && padding < table[0], "padding_idx is {}, but the table has {} rows",
              padding, table[0]);
      require(i == 0 || bags == shape_[0], "its tables have {} and {} bags", shape_[0], bags);
      shape_ = {bags, shape_[1] + table[1]};
    }
  }

 private:
  /// Checks the inputs of one table.
  i64 count_bags(const EmbeddingBags::Inputs& inputs, bool include_last_offset) const {
    const Node& table = graph_[inputs.table];
    const Node& indices = graph_[inputs.indices];
    require(table.shape.size() == 2 && table.dtype == node_.dtype,
            "the table is {} {}, but must be a matrix of {}", to_string(table.dtype), to_string(table.shape),
            to_string(node_.dtype));
    require(is_integer(indices.dtype) && indices.shape.size() == (inputs.offsets ? 1 : 2),
            "the indices are {} {}, but must be integers, with one axis and offsets or two axes and none",
            to_string(indices.dtype), to_string(indices.shape));
    if (inputs.weights) {
      const Node& weights = graph_[*inputs.weights];
      require(weights.dtype == table.dtype && weights.shape == indices.shape,
              "the per-sample weights are {} {}, but must be {} {}", to_string(weights.dtype),
              to_string(weights.shape), to_string(table.dtype), to_string(indices.shape));
    }
    if (!inputs.offsets) return indices.shape[0];
    const Node& offsets = graph_[*inputs.offsets];
    require(is_integer(offsets.dtype) && offsets.shape.size() == 1,
            "the offsets are {} {}, but must be integers with one axis", to_string(offsets.dtype),
            to_string(offsets.shape));
    return offsets.shape[0] - (include_last_offset ? 1 : 0);
  }

  const Node& in(std::size_t index) const { return graph_[node_.inputs[index]]; }

  void takes(std::size_t count) const {
    require(node_.inputs.size() == count, "it takes {} inputs, but has {}", count, node_.inputs.size());
  }

  static void needs_float(DType dtype) {
    if (is_integer(dtype))
      fail(ErrorKind::unsupported, "it computes in {}, but kernels compute in floats", to_string(dtype));
  }

  void takes_floats(std::size_t count) const {
    takes(count);
    needs_float(node_.dtype);
  }

  void takes_axes(const Dims& axes) const {
    takes_floats(1);
    require(!axes.empty(), "it names no axis");
    check_axes(axes, shape_);
  }

  void same_type(std::size_t index) const {
    require(in(index).dtype == node_.dtype, "its inputs are {} and {}, but must have one type",
            to_string(node_.dtype), to_string(in(index).dtype));
  }

  void start(DType dtype, const Dims& shape) {
    takes(0);
    node_.dtype = dtype;
    shape_ = shape;
  }

  std::size_t spatial_rank() const {
    require(shape_.size() >= 3 && shape_.size() <= 5,
            "the input is {}, but must have a batch, channels and one to three spatial axes",
            to_string(shape_));
    for (const i64 extent : shape_)
      require(extent <= max_int32, "the input {} has an extent above {}", to_string(shape_), max_int32);
    return shape_.size() - 2;
  }

  void check_window(const Window& window) const {
    const std::size_t rank = spatial_rank();
    check_list("the kernel", window.kernel, rank, 1);
    check_list("the stride", window.stride, rank, 1);
    check_list("the padding", window.padding, rank, 0);
    check_list("the end padding", window.padding_end, rank, 0);
    check_list("the dilation", window.dilation, rank, 1);
  }

  const Dims& filter(const Window& window, i64 groups) const {
    takes_floats(2);
    same_type(1);
    check_window(window);
    const Dims& weight = in(1).shape;
    require(
        weight.size() == shape_.size() && std::equal(weight.begin() + 2, weight.end(), window.kernel.begin()),
        "the weight {} does not fit the input {} and the kernel {}", to_string(weight), to_string(shape_),
        to_string(window.kernel));
    require(groups >= 1 && groups <= shape_[1] && weight[1] <= max_int32, "{} groups do not fit {} channels",
            groups, shape_[1]);
    return weight;
  }

  static i64 reach(const Window& window, std::size_t axis) {
    return window.dilation[axis] * (window.kernel[axis] - 1) + 1;
  }

  void slide(const Window& w, bool ceil_mode) {
    for (std::size_t i = 0; i < w.kernel.size(); ++i) {
      const i64 extent = shape_[2 + i];
      const i64 room =
          extent + w.padding[i] + w.padding_end[i] - reach(w, i) + (ceil_mode ? w.stride[i] - 1 : 0);
      require(room >= 0, "the kernel {} is larger than the padded input {}", to_string(w.kernel),
              to_string(in(0).shape));
      const i64 last = room / w.stride[i];
      shape_[2 + i] = ceil_mode && last * w.stride[i] >= extent + w.padding[i] ? last : last + 1;
    }
  }

  const Graph& graph_;
  Node& node_;
  Dims& shape_;
};

}  // namespace

std::vector<EmbeddingBags::Inputs> EmbeddingBags::sort_out(const std::vector<Id>& inputs) const {
  std::vector<Inputs> all;
  auto next = inputs.begin();
  for (const Table& table : tables) {
    Inputs& own = all.emplace_back(Inputs{next[0], next[1]});
    next += 2;
    if (table.has_offsets) own.offsets = *next++;
    if (has_weights) own.weights = *next++;
  }
  return all;
}

Id Graph::add(Operation operation, std::vector<Id> inputs, std::string name) {
  if (std::holds_alternative<Pointwise>(operation)) {
    std::size_t rank = 0;
    for (const Id input : inputs) rank = std::max(rank, nodes_[input].shape.size());
    for (Id& input : inputs) {
      const Dims own = nodes_[input].shape;
      if (own.size() == rank || nodes_[input].as<Scalar>() != nullptr) continue;
      Dims shape;
      while (shape.size() + own.size() < rank) shape.push_back(1);
      for (const i64 extent : own) shape.push_back(extent);
      input = add(Reshape{shape}, {input}, name);
    }
  }

  Node node{std::move(operation), std::move(inputs), std::move(name)};
  if (!node.inputs.empty()) {
    node.dtype = nodes_[node.inputs[0]].dtype;
    node.shape = nodes_[node.inputs[0]].shape;
  }
  std::visit(Inference(*this, node), node.operation);
  check_shape(node.shape);
  node.is_constant = (node.as<Input>() == nullptr || node.as<Input>()->is_weight) &&
                     std::ranges::all_of(node.inputs, [&](Id input) { return nodes_[input].is_constant; });
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

void Graph::merge_name(const std::string& into, const std::string& name) {
  std::vector<std::string>& names = merged_names[into];
  if (std::ranges::find(names, name) == names.end()) names.push_back(name);
}

}  // namespace kstamp::graph
