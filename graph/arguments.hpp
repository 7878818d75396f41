// A network's inputs and outputs, as the caller passes them.
#pragma once

#include "graph/graph.hpp"
#include "kstamp/network_plan.hpp"
#include "plan/signature.hpp"

namespace kstamp::graph {

/// The inputs, then the outputs, with the strides and alignment of `options`. Throws if those are wrong.
std::vector<Argument> arguments_of(const Graph& graph, const NetworkOptions& options);

/// The strides that `options` give an input.
Dims strides_of_input(const Node& input, const NetworkOptions& options);

/// Whether an input of two or more axes is dense, with axis 1 innermost.
bool is_channels_last(const Node& input, const NetworkOptions& options);

/// A signature with that one argument. Its one size is the first extent, or 1 for a rank of 0.
detail::Signature signature_of(const Argument& argument, const TensorLayout& layout);

}  // namespace kstamp::graph
