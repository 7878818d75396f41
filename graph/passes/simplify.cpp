#include <algorithm>
#include <limits>
#include <map>

#include "graph/passes/passes.hpp"
#include "graph/view.hpp"

namespace kstamp::graph {
namespace {

bool all_equal(const Dims& values, i64 value) {
  return std::ranges::count(values, value) == std::ssize(values);
}

bool changes_nothing(const Graph& graph, const Operation& operation, const std::vector<Id>& inputs) {
  if (inputs.size() != 1) return false;
  const Node& input = graph[inputs[0]];
  if (const auto* op = std::get_if<Reshape>(&operation)) return op->shape == input.shape;
  if (const auto* op = std::get_if<Slice>(&operation)) return op->shape == input.shape;
  if (const auto* op = std::get_if<Expand>(&operation)) return op->shape == input.shape;
  if (const auto* op = std::get_if<Permute>(&operation)) return std::ranges::is_sorted(op->order);
  if (const auto* op = std::get_if<Resample>(&operation))
    return op->shape == input.shape && op->step == op->divisor && all_equal(op->offset, 0);
  if (const auto* op = std::get_if<Pointwise>(&operation))
    return op->function == Function::identity && op->dtype.value_or(input.dtype) == input.dtype;
  return std::holds_alternative<Concat>(operation);
}

/// Adds to a window the padding of its input, if that is `fill` around the spatial axes alone.
bool take_padding(const Graph& graph, const Node& input, double fill, Window& window) {
  const auto* pad = input.as<Resample>();
  if (pad == nullptr || pad->border != Border::constant || pad->fill != fill || !all_equal(pad->step, 1) ||
      !all_equal(pad->divisor, 1)) {
    return false;
  }
  Window padded = window;
  for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
    const i64 before = -pad->offset[axis];
    const i64 after = input.shape[axis] - graph[input.inputs[0]].shape[axis] - before;
    if (axis < 2 ? before != 0 || after != 0 : before < 0 || after < 0) return false;
    if (axis < 2) continue;
    padded.padding[axis - 2] += before;
    padded.padding_end[axis - 2] += after;
  }
  window = padded;
  return true;
}

void fold_padding(Graph& graph, Node& node) {
  bool folded = false;
  if (auto* conv = std::get_if<Conv>(&node.operation))
    folded = take_padding(graph, graph[node.inputs[0]], 0, conv->window);
  if (auto* pool = std::get_if<Pool>(&node.operation); pool != nullptr && pool->adaptive.empty() &&
                                                       !pool->ceil_mode &&
                                                       (pool->is_max || pool->count_include_pad)) {
    Window window = pool->window;
    const double ignored = pool->is_max ? -std::numeric_limits<double>::infinity() : 0;
    folded = take_padding(graph, graph[node.inputs[0]], ignored, window);
    // A pool takes no window that is all padding.
    for (std::size_t axis = 0; axis < window.kernel.size(); ++axis)
      folded = folded && std::max(window.padding[axis], window.padding_end[axis]) <= window.kernel[axis] / 2;
    if (folded) pool->window = window;
  }
  if (!folded) return;
  graph.merge_name(node.name, graph[node.inputs[0]].name);
  node.inputs[0] = graph[node.inputs[0]].inputs[0];
}

/// The slice that two neighbours along `axis` make together, if they are slices of one value.
std::optional<Slice> joined(const Node& first, const Node& second, std::size_t axis) {
  const auto* a = first.as<Slice>();
  const auto* b = second.as<Slice>();
  if (a == nullptr || b == nullptr || first.inputs != second.inputs || a->step != b->step)
    return std::nullopt;
  Dims next = a->start;
  next[axis] += a->shape[axis] * a->step[axis];
  if (next != b->start) return std::nullopt;
  Slice both = *a;
  both.shape[axis] += b->shape[axis];
  return both;
}

/// A value can lie in only one concatenation, unless those are nested. So pieces of one value become that
/// value again, and a concatenation that extends an earlier one, as in a dense block, takes it as an input.
class ConcatNesting {
 public:
  Id add(Graph& graph, const Node& node) {
    const std::size_t axis = node.as<Concat>()->axis;
    std::vector<Id> parts;
    for (const Id input : node.inputs) {
      const std::optional<Slice> both =
          parts.empty() ? std::nullopt : joined(graph[parts.back()], graph[input], axis);
      if (both) {
        parts.back() = add_simplified(graph, *both, graph[input].inputs, node.name);
      } else {
        parts.push_back(input);
      }
    }
    Earlier& earlier = latest_[{parts[0], axis}];
    std::vector<Id> inputs = parts;
    if (!earlier.parts.empty() && std::ranges::mismatch(earlier.parts, parts).in1 == earlier.parts.end()) {
      inputs.erase(inputs.begin() + 1, inputs.begin() + std::ssize(earlier.parts));
      inputs[0] = earlier.result;
    }
    earlier = {std::move(parts), add_simplified(graph, node.operation, std::move(inputs), node.name)};
    return earlier.result;
  }

 private:
  struct Earlier {
    std::vector<Id> parts;
    Id result = 0;
  };
  std::map<std::pair<Id, std::size_t>, Earlier> latest_;  ///< By first input and axis.
};

}  // namespace

Id add_simplified(Graph& graph, Operation operation, std::vector<Id> inputs, const std::string& name) {
  if (std::holds_alternative<Reshape>(operation) && graph[inputs[0]].as<Reshape>() != nullptr)
    inputs = graph[inputs[0]].inputs;
  if (auto* outer = std::get_if<Permute>(&operation)) {
    if (const auto* inner = graph[inputs[0]].as<Permute>()) {
      outer->order = permuted(inner->order, outer->order);
      inputs = graph[inputs[0]].inputs;
    }
  }
  if (changes_nothing(graph, operation, inputs)) return inputs[0];
  return graph.add(std::move(operation), std::move(inputs), name);
}

Graph simplify(const Graph& graph) {
  ConcatNesting nesting;
  return rebuild(graph, [&](Graph& to, Node node, Id) {
    if (node.as<Concat>() != nullptr) return nesting.add(to, node);
    fold_padding(to, node);
    return add_simplified(to, node.operation, node.inputs, node.name);
  });
}

}  // namespace kstamp::graph
