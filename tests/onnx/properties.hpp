// What must hold of the ONNX front end for any bytes. The seeded tests and the fuzzer share it.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include "graph/onnx/translate.hpp"

namespace kstamp::test {

/// Whether the bytes are taken for a model. A refusal must be a short, printable `Error`, and every byte of a
/// taken model's weights must be readable.
inline bool model_is_taken(std::string_view bytes) {
  namespace onnx = graph::onnx;
  const auto insist = [](bool holds, const char* what) {
    if (!holds) throw std::logic_error(what);
  };
  onnx::Builder builder;
  try {
    // No folder can lie under /dev/null, so no external data is ever found.
    onnx::translate_model(onnx::Bytes::copy_of(bytes), "/dev/null/model.onnx", {}, builder);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    insist(!message.empty() && message.size() < 1 << 19, "a message is empty or unbounded");
    insist(std::ranges::none_of(message, [](unsigned char c) { return c < ' ' && c != '\n'; }),
           "a message holds a control character");
    return false;
  }
  const graph::Graph& graph = builder.graph();
  insist(!graph.outputs.empty(), "a graph has no outputs");
  for (const graph::Output& output : graph.outputs)
    insist(output.value < graph.size() && !is_integer(graph[output.value].dtype),
           "an output is no float node");
  for (graph::Id id = 0; id < graph.size(); ++id) {
    const graph::Node& node = graph[id];
    for (const graph::Id input : node.inputs) {
      insist(input < id, "a node reads a later one");
      insist(graph[input].as<graph::Scalar>() == nullptr || node.as<graph::Pointwise>() != nullptr,
             "a scalar is read by a node that is not pointwise");
    }
    if (const auto* weight = node.as<graph::Weight>()) {
      const auto size = static_cast<std::size_t>(onnx::count_of(node.shape)) * size_of(node.dtype);
      const volatile std::byte last = weight->data.get()[size - 1];
      static_cast<void>(last);
    }
  }
  return true;
}

}  // namespace kstamp::test
