#include "tests/onnx/writer.hpp"

#include <numeric>
#include <protozero/pbf_writer.hpp>

#include "base/text.hpp"
#include "graph/onnx/value.hpp"
#include "tests/support/temporary_folder.hpp"

namespace kstamp::test::onnx {
namespace {

std::string float_field(int number, double value) {
  std::string bytes;
  protozero::pbf_writer(bytes).add_float(static_cast<protozero::pbf_tag_type>(number),
                                         static_cast<float>(value));
  return bytes;
}

std::string formula_of(const graph::Graph& graph, const std::vector<std::string_view>& lines, graph::Id id) {
  const graph::Node& node = graph[id];
  if (const auto* scalar = node.as<graph::Scalar>()) return text("{:g}", scalar->value);
  if (const auto* weight = node.as<graph::Weight>()) return weight->replaceable ? node.name : "constant";
  if (node.inputs.empty()) return node.name;
  Strings arguments;
  for (const graph::Id input : node.inputs) arguments.push_back(formula_of(graph, lines, input));
  const std::string_view call = lines[id].substr(lines[id].find("= ") + 2);
  return text("{}({})", call.substr(0, call.find('(')), join(arguments));
}

}  // namespace

std::string field(int number, std::string_view content) {
  std::string bytes;
  protozero::pbf_writer(bytes).add_bytes(static_cast<protozero::pbf_tag_type>(number), content.data(),
                                         content.size());
  return bytes;
}

std::string varint_field(int number, i64 value) {
  std::string bytes;
  protozero::pbf_writer(bytes).add_int64(static_cast<protozero::pbf_tag_type>(number), value);
  return bytes;
}

std::string tensor(const std::string& name, Type type, const Ints& dims) {
  std::string bytes;
  for (const i64 extent : dims) bytes += varint_field(1, extent);
  return bytes + varint_field(2, static_cast<i64>(type)) + field(8, name);
}

std::string attribute(const std::string& name, const Attribute& value) {
  std::string bytes = field(1, name);
  if (const auto* real = std::get_if<double>(&value)) bytes += float_field(2, *real) + varint_field(20, 1);
  if (const auto* whole = std::get_if<i64>(&value)) bytes += varint_field(3, *whole) + varint_field(20, 2);
  if (const auto* string = std::get_if<std::string>(&value)) bytes += field(4, *string) + varint_field(20, 3);
  if (const auto* reals = std::get_if<std::vector<double>>(&value)) {
    for (const double real : *reals) bytes += float_field(7, real);
    bytes += varint_field(20, 6);
  }
  if (const auto* list = std::get_if<Ints>(&value)) {
    for (const i64 whole : *list) bytes += varint_field(8, whole);
    bytes += varint_field(20, 7);
  }
  return field(5, bytes);
}

std::string graph_attribute(const std::string& name, const std::string& graph) {
  return field(5, field(1, name) + field(6, graph) + varint_field(20, 5));
}

std::string node(const std::string& op, const Strings& inputs, const Strings& outputs,
                 const Attributes& attributes, const std::string& more) {
  std::string bytes;
  for (const std::string& name : inputs) bytes += field(1, name);
  for (const std::string& name : outputs) bytes += field(2, name);
  bytes += field(3, outputs.at(0) + "_node") + field(4, op);
  for (const auto& [name, value] : attributes) bytes += attribute(name, value);
  return field(1, bytes + more);
}

std::string input(const std::string& name, const Strings& shape, Type type) {
  std::string extents;
  for (const std::string& extent : shape) {
    const bool is_number = extent.find_first_not_of("-0123456789") == std::string::npos;
    extents += field(1, extent.empty() ? ""
                        : is_number    ? varint_field(1, std::stoll(extent))
                                       : field(2, extent));
  }
  return field(
      11, field(1, name) + field(2, field(1, varint_field(1, static_cast<i64>(type)) + field(2, extents))));
}

std::string output(const std::string& name) { return field(12, field(1, name)); }
std::string initializer(const std::string& tensor) { return field(5, tensor); }

std::string floats(const std::string& name, const Ints& dims, std::vector<float> values) {
  if (values.empty()) {
    values.resize(
        static_cast<std::size_t>(std::accumulate(dims.begin(), dims.end(), i64{1}, std::multiplies())));
    std::iota(values.begin(), values.end(), 1.0F);
  }
  return initializer(tensor(name, Type::f32, dims) + field(9, raw(values)));
}

std::string integers(const std::string& name, const Ints& values) {
  return initializer(tensor(name, Type::i64, {std::ssize(values)}) + field(9, raw(values)));
}

std::string integer(const std::string& name, i64 value) {
  return initializer(tensor(name, Type::i64, {}) + varint_field(7, value));
}

std::string model(const std::string& graph, i64 opset) {
  return varint_field(1, 10) + field(7, graph) + field(8, varint_field(2, opset));
}

Network load(const std::string& model, const OnnxOptions& options) {
  const TemporaryFolder folder;
  return Network::from_onnx(folder.write("model.onnx", model), options);
}

const graph::Node& result_of(const Network& network, std::size_t output) {
  return graph_of(network)[graph_of(network).outputs.at(output).value];
}

std::string formula(const Network& network, std::size_t output) {
  const graph::Graph& graph = graph_of(network);
  const std::string listing = to_string(graph);
  return formula_of(graph, split(listing, '\n'), graph.outputs.at(output).value);
}

std::vector<double> numbers_of(const Network& network, std::size_t output) {
  const auto& weight = std::get<graph::Weight>(result_of(network, output).operation);
  std::vector<double> numbers(static_cast<std::size_t>(graph::onnx::count_of(weight.shape)));
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = static_cast<double>(
        load_element(graph::onnx::type_of(weight.dtype), weight.data.get() + i * size_of(weight.dtype)));
  }
  return numbers;
}

}  // namespace kstamp::test::onnx
