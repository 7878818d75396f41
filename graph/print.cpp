#include <iterator>

#include "base/printable.hpp"
#include "base/text.hpp"
#include "graph/graph.hpp"

namespace kstamp::graph {

std::string to_string(const Graph& graph) {
  constexpr std::string_view kinds[] = {
      "input",          "weight", "scalar",    "reshape",       "permute",    "slice",
      "expand",         "concat", "pointwise", "resample",      "resize",     "conv",
      "conv_transpose", "linear", "pool",      "group_norm",    "layer_norm", "reduce",
      "softmax",        "roi",    "pack",      "embedding_bags"};
  static_assert(std::size(kinds) == std::variant_size_v<Operation>);
  std::string lines;
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    std::vector<std::string> arguments;
    for (const Id input : node.inputs) arguments.push_back(text("%{}", input));
    if (const auto* scalar = node.as<Scalar>()) arguments.push_back(text("{}", scalar->value));
    const auto* pointwise = node.as<Pointwise>();
    lines += text("%{} = {}({}) : {} {}  # {}\n", id,
                  pointwise != nullptr ? info_of(pointwise->function).name : kinds[node.operation.index()],
                  join(arguments), to_string(node.dtype), to_string(node.shape), printable(node.name));
  }
  for (const Output& output : graph.outputs)
    lines += text("{} = %{}\n", printable(output.name), output.value);
  return lines;
}

}  // namespace kstamp::graph
