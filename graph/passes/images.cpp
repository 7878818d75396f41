#include <map>

#include "graph/arguments.hpp"
#include "graph/passes/passes.hpp"

namespace kstamp::graph {
namespace {

/// Whether the value lies channels-last with no gaps but between pixels, as far as the graph alone tells.
bool has_plain_pixels(const Graph& graph, Id id, const Options& options) {
  const Node& node = graph[id];
  if (node.as<Input>() != nullptr) return is_channels_last(node, options.network);
  if (!options.shares_kernels) return true;
  if (node.as<Slice>() != nullptr) {
    const Dims& whole = graph[node.inputs[0]].shape;
    return std::equal(whole.begin() + 2, whole.end(), node.shape.begin() + 2) &&
           has_plain_pixels(graph, node.inputs[0], options);
  }
  return node.as<Permute>() == nullptr && node.as<Reshape>() == nullptr && node.as<Expand>() == nullptr;
}

}  // namespace

Graph copy_images(const Graph& graph, const Options& options) {
  std::map<Id, Id> copies;
  return rebuild(graph, [&](Graph& to, Node node, Id) {
    const auto* conv = node.as<Conv>();
    const bool needs_plain = options.shares_kernels ? conv != nullptr || node.as<Pool>() != nullptr
                                                    : conv != nullptr && conv->groups > 1;
    if (needs_plain && !copies.contains(node.inputs[0]) && !has_plain_pixels(to, node.inputs[0], options))
      copies[node.inputs[0]] = to.add(Pointwise{Function::identity}, {node.inputs[0]}, node.name);
    for (Id& input : node.inputs) {
      if (const auto copy = copies.find(input); copy != copies.end()) input = copy->second;
    }
    return copy_node(to, node);
  });
}

}  // namespace kstamp::graph
