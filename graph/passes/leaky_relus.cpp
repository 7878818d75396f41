// A residual block that starts with an activation reads `x` and `leaky_relu(x)`, which takes a kernel of its
// own. If the producer of `x` stores only the second, an epilogue can divide the negative values by the
// slope.
#include <map>

#include "graph/passes/matcher.hpp"
#include "graph/passes/passes.hpp"

namespace kstamp::graph {
namespace {

/// By value, the slope of the leaky ReLU that can be stored in its place.
std::map<Id, double> find_slopes(const Graph& graph) {
  // A smaller one would push more than the smallest f16 values into the subnormal range.
  constexpr double least_slope = 1.0 / 16;
  const Matcher matcher(graph);
  const std::vector<std::size_t> reads = count_reads(graph);
  std::map<Id, double> slopes;
  for (Id id = 0; id < graph.size(); ++id) {
    if (!has_filter(graph[id])) continue;
    const Id activation = graph[id].inputs[0];
    const Matcher::Found x = matcher.argument(activation, Function::prelu);
    const std::optional<double> slope = matcher.number(matcher.argument(activation, Function::prelu, 1));
    if (x && slope && *slope >= least_slope && *slope <= 1 && reads[*x] > 1 && !graph[*x].is_constant &&
        graph[*x].dtype == graph[activation].dtype &&
        (has_filter(graph[*x]) || graph[*x].as<Pointwise>() != nullptr))
      slopes.try_emplace(*x, *slope);
  }
  for (Id id = 0; id < graph.size(); ++id) {
    for (const Id input : graph[id].inputs) {
      // Any other reader would need the value in memory. A step function would turn a rounding into a jump.
      const bool is_sum = matcher.is(id, Function::add) || matcher.is(id, Function::sub);
      if (!is_sum && !matcher.is(id, Function::prelu)) slopes.erase(input);
    }
  }
  for (const Output& output : graph.outputs) slopes.erase(output.value);
  return slopes;
}

}  // namespace

Graph invert_leaky_relus(const Graph& graph) {
  const Graph needed = prune(graph);
  const std::map<Id, double> slopes = find_slopes(needed);
  const Matcher matcher(needed);
  // In the new graph such a value stands for its leaky ReLU.
  return rebuild(needed, [&](Graph& to, Node node, Id old_id) {
    const auto leaky_relu = [&](Id x, double slope) {
      const Id number = to.add(Scalar{slope, DType::f64}, {}, node.name);
      return to.add(Pointwise{Function::prelu, to[x].dtype}, {x, number}, node.name);
    };
    std::optional<Id> result;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const auto stored = slopes.find(needed[old_id].inputs[i]);
      if (stored == slopes.end()) continue;
      if (i == 0 && matcher.number(matcher.argument(old_id, Function::prelu, 1)) == stored->second &&
          node.dtype == to[node.inputs[0]].dtype) {
        to.merge_name(to[node.inputs[0]].name, node.name);
        result = node.inputs[0];
      } else {
        node.inputs[i] = leaky_relu(node.inputs[i], 1 / stored->second);
      }
    }
    if (!result) result = copy_node(to, node);
    const auto own = slopes.find(old_id);
    return own == slopes.end() ? *result : leaky_relu(*result, own->second);
  });
}

}  // namespace kstamp::graph
