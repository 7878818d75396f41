// Writes small ONNX models, right or wrong, and looks into their graphs. Each message is its bytes, and
// protobuf joins messages by concatenation.
#pragma once

#include <string>
#include <vector>

#include "api/network.hpp"
#include "graph/onnx/types.hpp"

namespace kstamp::test::onnx {

using Type = graph::onnx::Type;
using Ints = std::vector<i64>;
using Strings = std::vector<std::string>;

/// A field that holds a string or a message.
std::string field(int number, std::string_view content);
std::string varint_field(int number, i64 value);

template <class T>
std::string raw(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

/// A `TensorProto` with no data.
std::string tensor(const std::string& name, Type type, const Ints& dims);

// Fields of a node.

std::string attribute(const std::string& name, const Attribute& value);
std::string graph_attribute(const std::string& name, const std::string& graph);

// Fields of a graph.

/// The node's name is that of its first result, with "_node".
std::string node(const std::string& op, const Strings& inputs, const Strings& outputs,
                 const Attributes& attributes = {}, const std::string& more = {});
/// An extent is a number, a symbol, or empty.
std::string input(const std::string& name, const Strings& shape, Type type = Type::f32);
std::string output(const std::string& name);
std::string initializer(const std::string& tensor);
/// With no values, they count from 1.
std::string floats(const std::string& name, const Ints& dims, std::vector<float> values = {});
std::string integers(const std::string& name, const Ints& values);
std::string integer(const std::string& name, i64 value);

std::string model(const std::string& graph, i64 opset = 21);

/// Reads the bytes from a file called model.onnx.
Network load(const std::string& model, const OnnxOptions& options = {});

inline const graph::Graph& graph_of(const Network& network) { return detail::NetworkAccess::graph(network); }
/// The node of an output.
const graph::Node& result_of(const Network& network, std::size_t output = 0);
/// An output as nested calls, such as `add(conv(x, w), reshape(b))`. A constant with no name is `constant`.
std::string formula(const Network& network, std::size_t output = 0);
/// The elements of an output that is a constant.
std::vector<double> numbers_of(const Network& network, std::size_t output = 0);

}  // namespace kstamp::test::onnx
