// From protobuf's wire format to a `ModelProto`. The field numbers are those of onnx.proto.
#include <charconv>
#include <protozero/pbf_reader.hpp>
#include <unordered_set>

#include "base/json.hpp"
#include "base/text.hpp"
#include "graph/onnx/limits.hpp"
#include "graph/onnx/model.hpp"

namespace kstamp::graph::onnx {
namespace {

using Reader = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

constexpr std::uint32_t varint(std::uint32_t field) { return protozero::tag_and_type(field, Wire::varint); }
constexpr std::uint32_t fixed32(std::uint32_t field) { return protozero::tag_and_type(field, Wire::fixed32); }
constexpr std::uint32_t fixed64(std::uint32_t field) { return protozero::tag_and_type(field, Wire::fixed64); }
/// A string, a message or a packed list.
constexpr std::uint32_t sized(std::uint32_t field) {
  return protozero::tag_and_type(field, Wire::length_delimited);
}

std::string_view bytes_in(Reader& reader) {
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

std::string_view name_in(Reader& reader) {
  const std::string_view name = bytes_in(reader);
  if (std::ssize(name) > max_name_bytes) {
    fail(ErrorKind::unsupported, "the name {} has {} bytes, but the limit is {}", json::excerpt(name),
         name.size(), max_name_bytes);
  }
  return name;
}

/// A tensor's data as the file gives it, in one of several fields.
struct StoredData {
  std::optional<std::string_view> raw;
  Names floats, doubles;  ///< Runs of little-endian values.
  Names varints;          ///< Runs of int32_data, int64_data or uint64_data.
  bool is_external = false;
  ExternalData external;
  std::optional<i64> length;
};

Bytes owned(std::string content) {
  const auto owner = std::make_shared<const std::string>(std::move(content));
  return {{owner, reinterpret_cast<const std::byte*>(owner->data())}, owner->size()};
}

/// The names that `graph` reads and does not define.
void add_captures(const GraphProto& graph, Names& captures) {
  std::unordered_set<std::string_view> seen{""};
  for (const ValueInfoProto& input : graph.inputs) seen.insert(input.name);
  for (const TensorProto& tensor : graph.initializers) seen.insert(tensor.name);
  for (const NodeProto& node : graph.nodes) seen.insert(node.outputs.begin(), node.outputs.end());
  const auto read = [&](const Names& names) {
    for (const std::string_view name : names) {
      if (seen.insert(name).second) captures.push_back(name);
    }
  };
  for (const NodeProto& node : graph.nodes) {
    read(node.inputs);
    read(node.captures);
  }
  read(graph.outputs);
}

class Parser {
 public:
  explicit Parser(const Bytes& file) : file_(file) {}

  ModelProto model() {
    ModelProto model{file_};
    int graphs = 0;
    for (Reader reader(file_.view().data(), file_.size); reader.next();) {
      switch (reader.tag_and_type()) {
      case sized(7):
        if (++graphs > 1) fail(ErrorKind::bad_file, "it holds more than one graph");
        model.graph = graph(reader.get_message(), 0);
        break;
      case sized(8): opset(reader.get_message(), model.opset); break;
      case sized(25): model.functions.push_back(function(reader.get_message())); break;
      default: reader.skip();
      }
    }
    if (graphs == 0) fail(ErrorKind::bad_file, "it holds no graph, so it is cut short or is no ONNX model");
    return model;
  }

 private:
  static void count(i64& counter, i64 limit, std::string_view what) {
    if (++counter > limit)
      fail(ErrorKind::unsupported, "it has more than {} {}, which is the limit", limit, what);
  }
  void count_record() { count(records_, max_records, "attributes, tensors, functions, inputs and outputs"); }
  i64 parts() const { return nodes_ + records_ + items_; }

  template <class T, class Item>
  void append(std::vector<T>& list, Item item) {
    count(items_, max_list_items, "names and numbers in lists");
    list.push_back(item);
  }

  void integers(Reader& reader, std::vector<i64>& list) {
    if (reader.wire_type() == Wire::varint) return append(list, reader.get_int64());
    for (const i64 value : reader.get_packed_int64()) append(list, value);
  }

  static void opset(Reader reader, std::optional<i64>& standard) {
    std::string_view domain;
    i64 version = 0;
    while (reader.next()) {
      switch (reader.tag_and_type()) {
      case sized(1): domain = name_in(reader); break;
      case varint(2): version = reader.get_int64(); break;
      default: reader.skip();
      }
    }
    if (is_standard(domain)) standard = version;
  }

  GraphProto graph(Reader reader, int depth) {
    if (depth > max_nesting)
      fail(ErrorKind::unsupported, "its subgraphs nest more than {} deep, which is the limit", max_nesting);
    GraphProto graph;
    const i64 before = parts();
    while (reader.next()) {
      switch (reader.tag_and_type()) {
      case sized(1): graph.nodes.push_back(node(reader.get_message(), depth)); break;
      case sized(5): graph.initializers.push_back(tensor(reader.get_message())); break;
      case sized(11): graph.inputs.push_back(value_info(reader.get_message())); break;
      case sized(12): graph.outputs.push_back(value_info(reader.get_message()).name); break;
      case sized(15):
        for (Reader sparse = reader.get_message(); sparse.next(1, Wire::length_delimited);)
          graph.initializers.emplace_back(tensor(sparse.get_message())).is_sparse = true;
        break;
      default: reader.skip();
      }
    }
    graph.parts = parts() - before;
    return graph;
  }

  FunctionProto function(Reader reader) {
    count_record();
    FunctionProto function;
    const i64 before = parts();
    while (reader.next()) {
      switch (reader.tag_and_type()) {
      case sized(1): function.name = name_in(reader); break;
      case sized(4):
        count_record();
        function.body.inputs.push_back({name_in(reader)});
        break;
      case sized(5): append(function.body.outputs, name_in(reader)); break;
      case sized(7): function.body.nodes.push_back(node(reader.get_message(), 0)); break;
      case sized(9): opset(reader.get_message(), function.opset); break;
      case sized(10): function.domain = name_in(reader); break;
      case sized(11): function.defaults.push_back(attribute(reader.get_message(), 0)); break;
      case sized(13): function.overload = name_in(reader); break;
      default: reader.skip();
      }
    }
    function.body.parts = parts() - before;
    return function;
  }

  NodeProto node(Reader reader, int depth) {
    count(nodes_, max_nodes, "nodes");
    NodeProto node;
    while (reader.next()) {
      switch (reader.tag_and_type()) {
      case sized(1): append(node.inputs, name_in(reader)); break;
      case sized(2): append(node.outputs, name_in(reader)); break;
      case sized(3): node.name = name_in(reader); break;
      case sized(4): node.op = name_in(reader); break;
      case sized(5): node.attributes.push_back(attribute(reader.get_message(), depth)); break;
      case sized(7): node.domain = name_in(reader); break;
      case sized(8): node.overload = name_in(reader); break;
      default: reader.skip();
      }
    }
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) add_captures(*attribute.graph, node.captures);
    }
    return node;
  }

  AttributeProto attribute(Reader reader, int depth) {
    using Kind = AttributeProto::Kind;
    count_record();
    AttributeProto result;
    float real = 0;
    i64 integer = 0;
    while (reader.next()) {
      switch (reader.tag_and_type()) {
      case sized(1): result.name = name_in(reader); break;
      case fixed32(2): real = reader.get_float(); break;
      case varint(3): integer = reader.get_int64(); break;
      case sized(4): result.string = bytes_in(reader); break;
      case sized(5): result.tensor = std::make_shared<TensorProto>(tensor(reader.get_message())); break;
      case sized(6):
        result.graph = std::make_shared<GraphProto>(graph(reader.get_message(), depth + 1));
        break;
      case fixed32(7): append(result.reals, reader.get_float()); break;
      case sized(7):
        for (const float value : reader.get_packed_float()) append(result.reals, value);
        break;
      case varint(8):
      case sized(8): integers(reader, result.integers); break;
      case varint(20): result.kind = static_cast<Kind>(reader.get_int32()); break;
      case sized(21): result.reference = name_in(reader); break;
      default: reader.skip();
      }
    }
    if (result.kind == Kind::real) result.reals = {real};
    if (result.kind == Kind::integer) result.integers = {integer};
    const bool is_missing = result.kind == Kind{} || (result.kind == Kind::tensor && !result.tensor) ||
                            (result.kind == Kind::graph && !result.graph);
    if (is_missing && result.reference.empty())
      fail(ErrorKind::bad_file, "the attribute {} has no type or no value", json::excerpt(result.name));
    return result;
  }

  ValueInfoProto value_info(Reader reader) {
    count_record();
    ValueInfoProto info;
    while (reader.next()) {
      switch (reader.tag_and_type()) {
      case sized(1): info.name = name_in(reader); break;
      case sized(2):
        for (Reader type = reader.get_message(); type.next(1, Wire::length_delimited);)
          tensor_type(type.get_message(), info);
        break;
      default: reader.skip();
      }
    }
    return info;
  }

  void tensor_type(Reader reader, ValueInfoProto& info) {
    while (reader.next()) {
      switch (reader.tag_and_type()) {
      case varint(1): info.type = static_cast<Type>(reader.get_int32()); break;
      case sized(2):
        info.shape.emplace();
        for (Reader shape = reader.get_message(); shape.next(1, Wire::length_delimited);)
          append(*info.shape, extent(shape.get_message()));
        break;
      default: reader.skip();
      }
    }
  }

  static Extent extent(Reader reader) {
    Extent extent;
    while (reader.next()) {
      switch (reader.tag_and_type()) {
      case varint(1): extent.value = reader.get_int64(); break;
      case sized(2): extent.symbol = name_in(reader); break;
      default: reader.skip();
      }
    }
    if (extent.value.value_or(0) < 0) extent.value.reset();  // Some exporters write -1 for an unknown size.
    return extent;
  }

  /// Adds the bytes of a packed list, or those of one value of a list that is not packed.
  void run(Reader& reader, Names& runs) {
    if (reader.wire_type() == Wire::length_delimited) return append(runs, bytes_in(reader));
    const char* const begin = reader.data().data();
    reader.skip();
    append(runs, std::string_view(begin, reader.data().data()));
  }

  TensorProto tensor(Reader reader) {
    count_record();
    TensorProto tensor;
    StoredData stored;
    while (reader.next()) {
      switch (reader.tag_and_type()) {
      case varint(1):
      case sized(1): integers(reader, tensor.dims); break;
      case varint(2): tensor.type = static_cast<Type>(reader.get_int32()); break;
      case fixed32(4):
      case sized(4): run(reader, stored.floats); break;
      case varint(5):
      case sized(5):
      case varint(7):
      case sized(7):
      case varint(11):
      case sized(11): run(reader, stored.varints); break;
      case sized(8): tensor.name = name_in(reader); break;
      case sized(9): stored.raw = bytes_in(reader); break;
      case fixed64(10):
      case sized(10): run(reader, stored.doubles); break;
      case sized(13): external_entry(reader.get_message(), stored); break;
      case varint(14): stored.is_external = reader.get_int32() == 1; break;
      default: reader.skip();
      }
    }
    if (width_of(tensor.type) != 0) take_data(stored, tensor);
    return tensor;
  }

  static void external_entry(Reader reader, StoredData& stored) {
    std::string_view key, value;
    while (reader.next()) {
      switch (reader.tag_and_type()) {
      case sized(1): key = name_in(reader); break;
      case sized(2): value = name_in(reader); break;
      default: reader.skip();
      }
    }
    if (key == "location") stored.external.location = value;
    if (key != "offset" && key != "length") return;
    i64 number = -1;
    const char* const end = value.data() + value.size();
    if (std::from_chars(value.data(), end, number).ptr != end || number < 0) {
      fail(ErrorKind::bad_file, "the {} of a tensor's external data is {}, which is no count of bytes", key,
           json::excerpt(value));
    }
    if (key == "offset") stored.external.offset = number;
    if (key == "length") stored.length = number;
  }

  static std::size_t bytes_needed(const TensorProto& tensor) {
    constexpr i64 most = i64{1} << 48;
    i64 count = 1;
    bool is_empty = false;
    for (const i64 extent : tensor.dims) {
      if (extent < 0 || extent > most / count) {
        fail(ErrorKind::bad_file, "the tensor {} has the impossible extent {}", json::excerpt(tensor.name),
             extent);
      }
      is_empty = is_empty || extent == 0;
      count *= std::max<i64>(extent, 1);
    }
    return is_empty ? 0 : static_cast<std::size_t>(count) * width_of(tensor.type);
  }

  void take_data(const StoredData& stored, TensorProto& tensor) const {
    const std::size_t needed = bytes_needed(tensor);
    const auto check = [&](std::size_t found) {
      if (found == needed) return;
      fail(ErrorKind::bad_file, "the tensor {} holds {} bytes, but its {} elements of {} take {}",
           json::excerpt(tensor.name), found, needed / width_of(tensor.type), name_of(tensor.type), needed);
    };
    if (stored.is_external) {
      if (stored.length) check(static_cast<std::size_t>(*stored.length));
      tensor.external = stored.external;
      tensor.bytes.size = needed;
      return;
    }
    if (stored.raw) {
      tensor.bytes = file_.part(*stored.raw);
    } else if (tensor.type == Type::f32 || tensor.type == Type::f64) {
      tensor.bytes = joined(tensor.type == Type::f32 ? stored.floats : stored.doubles);
    } else {
      std::size_t values = 0;
      for (const std::string_view run : stored.varints) {
        for (const char byte : run) values += (byte & 0x80) == 0 ? 1 : 0;
      }
      check(values * width_of(tensor.type));
      tensor.bytes = decoded(stored.varints, width_of(tensor.type));
    }
    check(tensor.bytes.size);
  }

  Bytes joined(const Names& runs) const {
    if (runs.size() == 1) return file_.part(runs[0]);
    std::string content;
    for (const std::string_view run : runs) content += run;
    return owned(std::move(content));
  }

  /// The low `width` bytes of each value, which for f16 and bf16 are its bits.
  static Bytes decoded(const Names& runs, std::size_t width) {
    std::string content;
    for (const std::string_view run : runs) {
      const char* const end = run.data() + run.size();
      for (const char* at = run.data(); at != end;) {
        const std::uint64_t value = protozero::decode_varint(&at, end);
        content.append(reinterpret_cast<const char*>(&value), width);
      }
    }
    return owned(std::move(content));
  }

  const Bytes& file_;
  i64 nodes_ = 0, records_ = 0, items_ = 0;
};

/// Names the files that are most often taken for a model.
void refuse_other_formats(std::string_view content) {
  const auto refuse = [](std::string_view cause) { fail(ErrorKind::bad_file, "{}", cause); };
  if (content.empty()) refuse("the file is empty");
  if (content.starts_with("version https://git-lfs"))
    refuse("it is a Git LFS pointer, not the model. Fetch the model with `git lfs pull`");
  if (content.starts_with("PK\x03\x04") || content.starts_with("\x80\x02\x8a\x0a")) {
    refuse(
        "it is a PyTorch checkpoint or another archive, not an ONNX model. Export the model with "
        "torch.onnx.export");
  }
  if (content.starts_with("\x1f\x8b")) refuse("it is compressed. Unpack it with gunzip");
  if (content.starts_with('<'))
    refuse("it is a web page or XML, not an ONNX model. Download the model again");
  if (content.starts_with('{')) refuse("it is JSON, but an ONNX model must be in protobuf's binary form");
}

}  // namespace

Bytes Bytes::copy_of(std::string_view content) { return owned(std::string(content)); }

ModelProto parse_model(const Bytes& file) {
  refuse_other_formats(file.view());
  try {
    return Parser(file).model();
  } catch (const protozero::end_of_buffer_exception&) {
    fail(ErrorKind::bad_file,
         "it is cut short or damaged: a field runs past the end of what holds it. The file has {} bytes",
         file.size);
  } catch (const protozero::exception&) {
    fail(ErrorKind::bad_file, "it is damaged or is no ONNX model: its bytes are not valid protobuf");
  }
}

}  // namespace kstamp::graph::onnx
