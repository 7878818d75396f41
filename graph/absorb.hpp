// Kernels that a neighbouring convolution can take over, which only their placement shows.
#pragma once

#include "graph/placement.hpp"

namespace kstamp::graph {

/// Makes a pointwise kernel the prologue of the 1x1 convolution or the linear layer that alone reads it,
/// where that pays. Lets a depthwise convolution write the spatial mean of its result.
void absorb_neighbours(const Graph& graph, const Fusion& fusion, Placement& placement);

}  // namespace kstamp::graph
