// A network's inputs and outputs, as the caller passes them.
#pragma once

#include "graph/graph.hpp"
#include "plan/signature.hpp"

namespace kstamp::graph {

/// The inputs, then the outputs, with the strides and alignment of `layouts`. Throws if those are wrong.
std::vector<Argument> arguments_of(const Graph& graph, const TensorLayouts& layouts, bool channels_last);

/// A signature with that one argument. Its one size is the first extent, or 1 for a rank of 0.
detail::Signature signature_of(const Argument& argument, const TensorLayout& layout);

}  // namespace kstamp::graph
