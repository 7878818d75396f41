// Kernels that a neighbouring convolution can take over, which only their placement shows.
#pragma once

#include "graph/placement.hpp"

namespace kstamp::graph {

/// Whether a tensor of a prologue, whose input has this shape, is read as one of an image and channel. A
/// single image's gate is too, since the product with such a tensor is the fastest prologue.
bool is_gate(const Node& tensor, const Dims& input);

/// Makes a pointwise kernel the prologue of the 1x1 convolution or the linear layer that alone reads it,
/// where that pays. Lets a depthwise convolution write the spatial mean of its result.
void absorb_neighbours(const Graph& graph, const Fusion& fusion, bool makes_prologues, Placement& placement);

}  // namespace kstamp::graph
