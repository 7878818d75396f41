// From an ONNX model to a graph.
#pragma once

#include <map>
#include <string>

#include "graph/onnx/builder.hpp"
#include "graph/onnx/model.hpp"
#include "kstamp/network.hpp"

namespace kstamp::graph::onnx {

using NamedValues = std::map<std::string, Value, std::less<>>;

/// Adds the model in `file` to an empty builder, and returns the values of its main graph. `path` tells where
/// external data lies. The messages of errors do not name it.
NamedValues translate_model(const Bytes& file, const std::string& path, const OnnxOptions& options,
                            Builder& builder);

}  // namespace kstamp::graph::onnx
