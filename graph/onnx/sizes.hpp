// The shapes of a model's inputs, with its symbolic sizes set.
#pragma once

#include <map>
#include <string>

#include "graph/onnx/model.hpp"
#include "kstamp/network.hpp"

namespace kstamp::graph::onnx {

using Sizes = std::map<std::string, i64>;

/// A shape for each of `needed`, which are inputs of `graph`. An unnamed size is called `INPUT.AXIS`, and a
/// first extent is 1 by default. Throws `invalid_problem` for a size that is not set or that the model lacks.
std::vector<std::vector<i64>> input_shapes(const GraphProto& graph,
                                           const std::vector<const ValueInfoProto*>& needed,
                                           const OnnxOptions& options);

}  // namespace kstamp::graph::onnx
