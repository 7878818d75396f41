#include "api/network.hpp"

#include "base/json.hpp"
#include "base/printable.hpp"
#include "graph/onnx/limits.hpp"
#include "graph/onnx/operators.hpp"
#include "graph/onnx/translate.hpp"

namespace kstamp {

namespace onnx = graph::onnx;

struct detail::NetworkState {
  onnx::Builder builder;
  onnx::NamedValues values;

  const onnx::Value& value(const std::string& name) const {
    const auto found = values.find(name);
    if (found == values.end())
      fail(ErrorKind::invalid_problem, "the network has no value {}", json::excerpt(name));
    return found->second;
  }

  void check_new(const std::string& name) const {
    onnx::expect(!name.empty(), "a value needs a name");
    if (values.contains(name))
      fail(ErrorKind::invalid_problem, "the network has a value {} already", json::excerpt(name));
  }

  /// Makes a change whole or not at all. An error names the value and the kind of node.
  void change(const std::string& name, std::string_view kind, const std::function<void()>& step) {
    try {
      builder.atomically(step);
    } catch (const Error& error) {
      const std::string_view reason = error.what();
      fail(error.kind(), "{} ({}): {}{}", json::excerpt(name), printable(kind), reason, ending_of(reason));
    }
  }

  static std::string_view ending_of(std::string_view reason) {
    return reason.ends_with('.') || reason.ends_with('?') ? "" : ".";
  }
};

namespace {

detail::NetworkState& network_state(const std::unique_ptr<detail::NetworkState>& state) {
  if (!state) fail(ErrorKind::invalid_problem, "the network has been moved from.");
  return *state;
}

/// The result points into `name` and `value`.
onnx::AttributeProto attribute_proto(const std::string& name, const Attribute& value) {
  using Kind = onnx::AttributeProto::Kind;
  if (const auto* one = std::get_if<i64>(&value))
    return {.name = name, .kind = Kind::integer, .integers = {*one}};
  if (const auto* one = std::get_if<double>(&value))
    return {.name = name, .kind = Kind::real, .reals = {*one}};
  if (const auto* list = std::get_if<std::vector<i64>>(&value))
    return {.name = name, .kind = Kind::integers, .integers = *list};
  if (const auto* list = std::get_if<std::vector<double>>(&value))
    return {.name = name, .kind = Kind::reals, .reals = *list};
  return {.name = name, .kind = Kind::string, .string = std::get<std::string>(value)};
}

}  // namespace

Network::Network() : state_(std::make_unique<detail::NetworkState>()) {}
Network::Network(Network&& other) noexcept = default;
Network& Network::operator=(Network&& other) noexcept = default;
Network::~Network() = default;

Network Network::from_onnx(const std::string& path, const OnnxOptions& options) {
  Network network;
  try {
    network.state_->values =
        onnx::translate_model(onnx::read_model_file(path), path, options, network.state_->builder);
  } catch (const Error& error) {
    const std::string_view reason = error.what();
    fail(error.kind(), "{}: {}{}", escape_controls(path), reason, detail::NetworkState::ending_of(reason));
  }
  return network;
}

std::string Network::input(const std::string& name, DType dtype, const Dims& shape) {
  detail::NetworkState& state = network_state(state_);
  state.change(name, "input", [&] {
    state.check_new(name);
    state.values.emplace(name, state.builder.input(name, onnx::type_of(dtype), shape));
  });
  return name;
}

std::string Network::weight(const std::string& name, DType dtype, const Dims& shape,
                            std::span<const std::byte> data) {
  detail::NetworkState& state = network_state(state_);
  state.change(name, "weight", [&] {
    state.check_new(name);
    const std::size_t needed = static_cast<std::size_t>(onnx::count_of(shape)) * size_of(dtype);
    onnx::expect(data.size() == needed, "it has {} bytes, but {} {} takes {}", data.size(), to_string(dtype),
                 to_string(shape), needed);
    const auto copy = onnx::Bytes::copy_of({reinterpret_cast<const char*>(data.data()), data.size()});
    state.values.emplace(name, state.builder.weight(name, onnx::type_of(dtype), shape, copy.data));
  });
  return name;
}

std::string Network::add(const std::string& op, const std::vector<std::string>& inputs,
                         const Attributes& attributes, const std::string& result) {
  const onnx::NamedValues& values = network_state(state_).values;
  std::string name = result;
  for (std::size_t number = values.size(); name.empty(); ++number) {
    name = text("{}_{}", op, number);
    if (values.contains(name)) name.clear();
  }
  add_with_results(op, inputs, attributes, {name});
  return name;
}

void Network::add_with_results(const std::string& op, const std::vector<std::string>& inputs,
                               const Attributes& attributes, const std::vector<std::string>& results) {
  detail::NetworkState& state = network_state(state_);
  const std::string label = results.empty() ? "" : results[0];
  state.change(label, op, [&] {
    onnx::expect(!results.empty(), "it needs a result");
    std::vector<onnx::AttributeProto> protos;
    for (const auto& [name, value] : attributes) protos.push_back(attribute_proto(name, value));
    const onnx::Operator& found = onnx::find_operator(op, protos);

    onnx::ExternalFiles no_files("");
    onnx::Call call{state.builder, no_files, onnx::newest_opset, protos};
    for (const std::string& name : inputs) call.inputs.push_back(name.empty() ? nullptr : state.value(name));
    for (const std::string& name : results) {
      if (!name.empty()) state.check_new(name);
      call.wanted.push_back(!name.empty());
    }
    state.builder.set_name(label);
    const onnx::Values values = onnx::translate_call(found, call);
    onnx::NamedValues named;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!results[i].empty() && !named.emplace(results[i], values[i]).second)
        fail(ErrorKind::invalid_problem, "it has the result {} twice", json::excerpt(results[i]));
    }
    state.values.merge(named);
  });
}

void Network::output(const std::string& name) {
  detail::NetworkState& state = network_state(state_);
  state.change(name, "output", [&] { state.builder.output(name, state.value(name)); });
}

Dims Network::shape(const std::string& name) const {
  const onnx::Value& value = network_state(state_).value(name);
  if (value->items)
    fail(ErrorKind::invalid_problem, "{} is a sequence, which has no shape.", json::excerpt(name));
  return value->shape;
}

const graph::Graph& detail::NetworkAccess::graph(const Network& network) {
  return network_state(network.state_).builder.graph();
}

}  // namespace kstamp
