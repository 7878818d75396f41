// The layout of each value, which is the one axis that lies innermost in memory. The others keep their order,
// so axis 1 means channels-last, and the last axis dense.
#pragma once

#include <map>

#include "graph/fusion.hpp"

namespace kstamp::graph {

struct ValueLayout {
  std::size_t inner_axis = 0;
  bool pads_rows = false;  ///< A convolution or a linear layer reads it, and wants rows of whole 16 bytes.
};

/// By node. `input_strides` has the caller's strides of each input.
std::vector<ValueLayout> choose_layouts(const Graph& graph, const Fusion& fusion,
                                        const std::map<Id, Dims>& input_strides);

/// Whether the group's kernel transposes as fast as it copies.
bool writes_any_layout(const Graph& graph, const Group& group);

/// The strides of a value that has a buffer of its own.
Dims strides_of(const Node& node, const ValueLayout& layout);

}  // namespace kstamp::graph
