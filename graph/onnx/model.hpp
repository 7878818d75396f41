// The parts of onnx.proto that inference needs. Names and tensors point into the file's bytes.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/onnx/types.hpp"

namespace kstamp::graph::onnx {

using Names = std::vector<std::string_view>;

/// Read-only memory, with a share in the buffer that holds it.
struct Bytes {
  std::shared_ptr<const std::byte> data{};
  std::size_t size = 0;

  static Bytes copy_of(std::string_view content);
  std::string_view view() const { return {reinterpret_cast<const char*>(data.get()), size}; }
  /// `inner` lies within `view()`.
  Bytes part(std::string_view inner) const {
    return {{data, reinterpret_cast<const std::byte*>(inner.data())}, inner.size()};
  }
};

struct ExternalData {
  std::string_view location{};
  i64 offset = 0;
};

struct TensorProto {
  std::string_view name{};
  Type type{};
  std::vector<i64> dims{};
  /// Dense, and of the size that the type and `dims` give. An external tensor has the size alone.
  Bytes bytes{};
  std::optional<ExternalData> external{};
  bool is_sparse = false;
};

struct GraphProto;

struct AttributeProto {
  /// The values are those of `AttributeProto.AttributeType`.
  enum class Kind : int { real = 1, integer = 2, string = 3, tensor = 4, graph = 5, reals = 6, integers = 7 };

  std::string_view name{};
  std::string_view reference{};  ///< In a function's body, the caller's attribute that gives the value.
  Kind kind{};
  std::vector<i64> integers{};  ///< One for an `integer`.
  std::vector<double> reals{};  ///< One for a `real`.
  std::string_view string{};
  std::shared_ptr<const TensorProto> tensor{};
  std::shared_ptr<const GraphProto> graph{};
};

struct NodeProto {
  std::string_view name{}, op{}, domain{}, overload{};
  Names inputs{}, outputs{};  ///< An empty name is an optional one that is left out.
  std::vector<AttributeProto> attributes{};
  Names captures{};  ///< Values of enclosing graphs that its subgraphs read.
};

/// A number, a symbol, or neither.
struct Extent {
  std::optional<i64> value{};
  std::string_view symbol{};
};

struct ValueInfoProto {
  std::string_view name{};
  std::optional<Type> type{};  ///< Nothing for what is no tensor.
  std::optional<std::vector<Extent>> shape{};
};

struct GraphProto {
  std::vector<NodeProto> nodes{};
  std::vector<TensorProto> initializers{};
  std::vector<ValueInfoProto> inputs{};
  Names outputs{};
  i64 parts = 0;  ///< Its nodes, records and list items, which measure the work of one walk through it.
};

struct FunctionProto {
  std::string_view name{}, domain{}, overload{};
  GraphProto body{};
  std::vector<AttributeProto> defaults{};
  std::optional<i64> opset{};
};

struct ModelProto {
  Bytes file{};
  std::optional<i64> opset{};  ///< Of ONNX's own domain.
  GraphProto graph{};
  std::vector<FunctionProto> functions{};
};

inline bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

/// Throws `bad_file` with the cause, or `unsupported` past a limit. The message does not name the file.
ModelProto parse_model(const Bytes& file);

}  // namespace kstamp::graph::onnx
