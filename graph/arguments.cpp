#include "graph/arguments.hpp"

#include <set>

#include "base/json.hpp"
#include "base/printable.hpp"
#include "base/text.hpp"

namespace kstamp::graph {
namespace {

Dims strides_with_axis_1_innermost(const Dims& shape) {
  Dims strides = shape;
  strides[1] = 1;
  strides[0] = shape[1];
  for (std::size_t axis = shape.size(); axis-- > 2;) {
    strides[axis] = strides[0];
    strides[0] *= shape[axis];
  }
  return strides;
}

TensorLayout given_layout(const std::string& name, const Dims& shape, const NetworkOptions& options) {
  const auto given = options.tensors.find(name);
  TensorLayout layout = given == options.tensors.end() ? TensorLayout{} : given->second;
  if (options.channels_last && layout.strides.empty() && shape.size() >= 3)
    layout.strides = strides_with_axis_1_innermost(shape);
  return layout;
}

}  // namespace

bool is_channels_last(const Node& input, const NetworkOptions& options) {
  const Dims strides = strides_of_input(input, options);
  const Dims wanted = strides_with_axis_1_innermost(input.shape);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (input.shape[axis] > 1 && strides[axis] != wanted[axis]) return false;
  }
  return true;
}

Dims strides_of_input(const Node& input, const NetworkOptions& options) {
  const Dims strides = given_layout(input.name, input.shape, options).strides;
  return strides.size() == input.shape.size() ? strides : detail::dense_strides(input.shape);
}

detail::Signature signature_of(const Argument& argument, const TensorLayout& layout) {
  detail::Signature signature;
  signature.add_size({"batch", argument.shape.empty() ? 1 : argument.shape[0]});
  std::vector<detail::Axis> axes;
  for (const i64 extent : argument.shape)
    axes.push_back(axes.empty() ? detail::sized(0) : detail::fixed(extent));
  const std::string shown = printable(argument.name);
  signature.add(shown, argument.is_output ? detail::Signature::output : detail::Signature::input,
                argument.dtype, axes);
  signature.finish({{shown, layout}});
  return signature;
}

std::vector<Argument> arguments_of(const Graph& graph, const NetworkOptions& options) {
  if (graph.outputs.empty()) fail(ErrorKind::invalid_problem, "the network has no output");
  std::vector<Argument> arguments;
  std::set<std::string> names;
  const auto add = [&](const std::string& name, const Node& node, bool is_output) {
    const Argument plain{.name = name, .dtype = node.dtype, .shape = node.shape, .is_output = is_output};
    arguments.push_back(signature_of(plain, given_layout(name, node.shape, options)).arguments()[0]);
    arguments.back().name = name;
    names.insert(name);
  };
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].as<Input>() != nullptr) add(graph[id].name, graph[id], false);
  }
  for (const Output& output : graph.outputs) add(output.name, graph[output.value], true);

  for (const auto& [name, layout] : options.tensors) {
    if (names.contains(name)) continue;
    fail(ErrorKind::invalid_problem, "\"tensors\" names {}, which is no input or output of the network. {}",
         json::excerpt(name), printable(suggest(name, {names.begin(), names.end()}), 4 * longest_excerpt));
  }
  return arguments;
}

}  // namespace kstamp::graph
