// The graph behind a `Network`.
#pragma once

#include "graph/graph.hpp"
#include "kstamp/network.hpp"

namespace kstamp::detail {

struct NetworkAccess {
  static const graph::Graph& graph(const Network& network);
};

}  // namespace kstamp::detail
