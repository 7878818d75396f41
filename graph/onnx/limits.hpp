// What bounds the time and memory that any file can take. docs/onnx.md states each of these.
#pragma once

#include "base/integer.hpp"

namespace kstamp::graph::onnx {

inline constexpr i64 oldest_opset = 11;
inline constexpr i64 newest_opset = 29;

/// Protobuf's own limit.
inline constexpr i64 max_file_bytes = max_int32;
/// Of all of a model's external files.
inline constexpr i64 max_external_bytes = i64{16} << 30;
inline constexpr i64 max_name_bytes = 4096;
inline constexpr i64 max_nodes = 250'000;
/// Attributes, tensors, functions, and the inputs and outputs of graphs.
inline constexpr i64 max_records = 1'000'000;
/// Names and numbers in lists, other than the data of tensors.
inline constexpr i64 max_list_items = 8'000'000;
/// Of subgraphs and function calls.
inline constexpr int max_nesting = 16;

/// Of the translated graph.
inline constexpr i64 max_graph_nodes = 1'000'000;
/// Elements in one value that is computed on the host.
inline constexpr i64 max_host_elements = 1 << 18;
/// Elements that are read or computed on the host, in all.
inline constexpr i64 max_host_work = 1 << 23;
/// Slices that one `Gather` concatenates.
inline constexpr i64 max_gather_slices = 64;
inline constexpr i64 max_sequence_length = 4096;

}  // namespace kstamp::graph::onnx
