#include "graph/onnx/order.hpp"

#include <unordered_set>

#include "base/json.hpp"
#include "base/text.hpp"

namespace kstamp::graph::onnx {
namespace {

/// The index of the node that makes each name, or `no_node` for an input or an initializer.
using Producers = std::unordered_map<std::string_view, std::size_t>;
constexpr std::size_t no_node = ~std::size_t{0};

Producers producers_of(const GraphProto& graph) {
  Producers producers;
  const auto define = [&](std::string_view name, std::size_t node) {
    if (!name.empty() && !producers.emplace(name, node).second)
      fail(ErrorKind::bad_file, "the value {} is defined twice", json::excerpt(name));
  };
  for (const TensorProto& tensor : graph.initializers) define(tensor.name, no_node);
  // An initializer may be listed among the inputs too, once.
  std::unordered_set<std::string_view> inputs;
  for (const ValueInfoProto& input : graph.inputs) {
    if (!inputs.insert(input.name).second || !producers.contains(input.name)) define(input.name, no_node);
  }
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string_view name : graph.nodes[i].outputs) define(name, i);
  }
  return producers;
}

}  // namespace

std::string_view label_of(const NodeProto& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

Order order_nodes(const GraphProto& graph, const Names& outputs, bool is_subgraph) {
  const Producers producers = producers_of(graph);
  enum class Mark { unneeded, needed, open, done };
  std::vector<Mark> marks(graph.nodes.size(), Mark::unneeded);
  std::vector<std::vector<std::size_t>> sources(graph.nodes.size());
  std::vector<std::size_t> stack;
  Order order;

  const auto read = [&](std::string_view name, std::size_t reader) {
    ++order.uses[name];
    const auto found = producers.find(name);
    if (found == producers.end() && !is_subgraph) {
      if (reader == no_node) fail(ErrorKind::bad_file, "nothing defines the output {}", json::excerpt(name));
      fail(ErrorKind::bad_file, "the node {} reads {}, which nothing defines",
           json::excerpt(label_of(graph.nodes[reader])), json::excerpt(name));
    }
    if (found == producers.end() || found->second == no_node) return;
    if (reader != no_node) sources[reader].push_back(found->second);
    if (std::exchange(marks[found->second], Mark::needed) == Mark::unneeded) stack.push_back(found->second);
  };
  for (const std::string_view name : outputs) read(name, no_node);
  while (!stack.empty()) {
    const std::size_t index = stack.back();
    stack.pop_back();
    for (const Names* names : {&graph.nodes[index].inputs, &graph.nodes[index].captures}) {
      for (const std::string_view name : *names) {
        if (!name.empty()) read(name, index);
      }
    }
  }

  // Depth first, without recursion, since a chain may be as long as the graph.
  for (std::size_t root = 0; root < marks.size(); ++root) {
    if (marks[root] == Mark::needed) stack.push_back(root);
    while (!stack.empty()) {
      const std::size_t index = stack.back();
      marks[index] = Mark::open;
      if (sources[index].empty()) {
        marks[index] = Mark::done;
        order.nodes.push_back(&graph.nodes[index]);
        stack.pop_back();
        continue;
      }
      const std::size_t source = sources[index].back();
      sources[index].pop_back();
      if (marks[source] == Mark::open) {
        fail(ErrorKind::bad_file, "its nodes form a cycle: {} depends on its own result",
             json::excerpt(label_of(graph.nodes[source])));
      }
      if (marks[source] == Mark::needed) stack.push_back(source);
    }
  }
  return order;
}

}  // namespace kstamp::graph::onnx
