// A group's pointwise nodes as the epilogue of a descriptor.
#pragma once

#include <functional>

#include "graph/fusion.hpp"
#include "kstamp/epilogue.hpp"

namespace kstamp::graph {

struct GroupEpilogue {
  std::vector<EpilogueStep> steps{};
  EpilogueOperands operands{};                        ///< What differs from the steps' defaults.
  std::vector<std::pair<Id, std::string>> tensors{};  ///< The values that the steps read, and their names.
};

/// `x` is the value that the epilogue starts from, and `dtype` that of the descriptor. It uses the built-in
/// steps where they fit, since those have quicker code, and cost models know them.
GroupEpilogue make_epilogue(const Graph& graph, const std::vector<Id>& nodes, Id x, DType dtype,
                            const std::function<Broadcast(Id)>& broadcast_of);

}  // namespace kstamp::graph
