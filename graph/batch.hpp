// Whether a graph can run a smaller batch than it was built for, with the same kernels and the same strides.
#pragma once

#include "graph/graph.hpp"

namespace kstamp::graph {

struct Batching {
  i64 batch = 1;  ///< The first extent of the first input.
  /// By node: its first extent is a multiple of the batch, and each image's part depends on that image alone.
  std::vector<bool> is_batched{};
  /// The name of a node that mixes images or moves the batch's axis. Then nothing is batched.
  std::optional<std::string> obstacle{};
};

Batching find_batching(const Graph& graph);

}  // namespace kstamp::graph
