// Gives every value its memory, and lists the kernels that fill it.
#pragma once

#include "graph/batch.hpp"
#include "graph/fusion.hpp"
#include "graph/options.hpp"
#include "graph/view.hpp"
#include "kstamp/problem.hpp"

namespace kstamp::graph {

struct Buffer {
  std::size_t bytes = 0;
  i64 align = 16;                         ///< What is known of its address.
  bool is_constant = false;               ///< It is filled once, when the weights are prepared.
  std::optional<std::size_t> argument{};  ///< The caller's own tensor, by its place among the arguments.
  std::optional<Id> weight{};             ///< The node whose host data fills it.
};

/// A group's kernel, or a copy that a view or an output needs.
struct Kernel {
  const Group* group = nullptr;
  View source{};  ///< Of a copy.
  View result{};
  std::string name{};  ///< Of a copy.
  /// The groups that a convolution has taken over: pointwise nodes before it, and a mean after it.
  const Group* prologue = nullptr;
  const Group* mean = nullptr;
};

struct Placement {
  std::vector<Buffer> buffers{};
  std::vector<std::optional<View>>
      views{};                    ///< By node. Scalars and values that stay in registers have none.
  std::vector<Kernel> kernels{};  ///< In the graph's order.
};

/// `arguments` are the graph's inputs and then its outputs. Where kernels fuse, one writes straight into
/// the concatenation or the output that its value goes to.
Placement place(const Graph& graph, const Fusion& fusion, const Batching& batching,
                const std::vector<Argument>& arguments, const Options& options);

}  // namespace kstamp::graph
