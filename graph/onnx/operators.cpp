#include "graph/onnx/operators.hpp"

#include <map>

#include "base/json.hpp"

namespace kstamp::graph::onnx {
namespace {

using Kind = AttributeProto::Kind;

const std::map<std::string_view, const Operator*>& operator_table() {
  static const auto table = [] {
    std::map<std::string_view, const Operator*> all;
    for (const auto family : {pointwise_operators(), constant_operators(), view_operators(),
                              resample_operators(), layer_operators(), reduction_operators()}) {
      for (const Operator& op : family) all[op.name] = &op;
    }
    return all;
  }();
  return table;
}

void check_attribute(const Operator& op, const AttributeProto& attribute) {
  std::vector<std::string> known;
  for (const std::string_view entry : split(op.attributes, ' ')) {
    const Names parts = split(entry, '=');
    known.emplace_back(parts[0]);
    if (parts[0] != attribute.name) continue;
    if (parts.size() == 1) return;
    const Names values = split(parts[1], '|');
    const bool is_number = attribute.kind == Kind::integer;
    const std::string number = is_number ? std::to_string(attribute.integers[0]) : "";
    if (std::ranges::count(values, is_number ? number : attribute.string) > 0) return;
    refuse("its {} is {}, but must be {}", attribute.name,
           is_number ? number : json::excerpt(attribute.string),
           join({values.begin(), values.end()}, " or "));
  }
  refuse("its attribute {} is not supported; it takes {}", json::excerpt(attribute.name),
         known.empty() ? "none" : join(known));
}

[[noreturn]] void wrong_kind(const AttributeProto& attribute, std::string_view wanted) {
  fail(ErrorKind::invalid_problem, "its attribute {} must be {}", json::excerpt(attribute.name), wanted);
}

}  // namespace

const Value& Call::in(std::size_t index) const {
  expect(has(index), "its input {} is missing, counting from 0", index);
  expect(!inputs[index]->items, "its input {} is a sequence, but must be a tensor", index);
  return inputs[index];
}

const Value& Call::floats(std::size_t index) const {
  const Value& value = in(index);
  if (!is_float(value->type))
    refuse("it computes in {}, but kernels compute in floats", name_of(value->type));
  return value;
}

void Call::same_types(std::size_t first) const {
  for (std::size_t i = first + 1; i < inputs.size(); ++i) {
    if (!has(i) || in(i)->type == in(first)->type) continue;
    fail(ErrorKind::invalid_problem, "its inputs are {} and {}, but must have one type",
         name_of(in(first)->type), name_of(in(i)->type));
  }
}

const AttributeProto* Call::find(std::string_view name) const {
  const auto found = std::ranges::find(attributes, name, &AttributeProto::name);
  return found == attributes.end() ? nullptr : &*found;
}

i64 Call::integer(std::string_view name, std::optional<i64> fallback) const {
  const AttributeProto* attribute = find(name);
  expect(attribute != nullptr || fallback, "its attribute \"{}\" is missing", name);
  if (attribute == nullptr) return *fallback;
  if (attribute->kind != Kind::integer) wrong_kind(*attribute, "an integer");
  return attribute->integers[0];
}

bool Call::flag(std::string_view name, bool fallback) const {
  const i64 value = integer(name, fallback ? 1 : 0);
  expect(value == 0 || value == 1, "its {} is {}, but must be 0 or 1", name, value);
  return value == 1;
}

double Call::real(std::string_view name, double fallback) const {
  const AttributeProto* attribute = find(name);
  if (attribute == nullptr) return fallback;
  if (attribute->kind == Kind::integer) return static_cast<double>(attribute->integers[0]);
  if (attribute->kind != Kind::real) wrong_kind(*attribute, "a number");
  return attribute->reals[0];
}

std::string_view Call::string(std::string_view name, std::string_view fallback) const {
  const AttributeProto* attribute = find(name);
  if (attribute == nullptr) return fallback;
  if (attribute->kind != Kind::string) wrong_kind(*attribute, "a string");
  return attribute->string;
}

std::optional<List> Call::integers(std::string_view name) const {
  const AttributeProto* attribute = find(name);
  if (attribute == nullptr) return std::nullopt;
  if (attribute->kind != Kind::integers) wrong_kind(*attribute, "a list of integers");
  return attribute->integers;
}

Value Call::constant(const AttributeProto& attribute) const {
  if (attribute.kind == Kind::tensor) {
    const TensorProto& tensor = *attribute.tensor;
    return Builder::constant(tensor.type, dims_of(tensor.dims), files.data_of(tensor).data);
  }
  const bool is_real = attribute.kind == Kind::real || attribute.kind == Kind::reals;
  const bool is_list = attribute.kind == Kind::reals || attribute.kind == Kind::integers;
  if (!is_real && !is_list && attribute.kind != Kind::integer) wrong_kind(attribute, "a tensor or numbers");
  Numbers numbers;
  if (is_real) {
    for (const double value : attribute.reals) numbers.push_back({round_to(Type::f32, value)});
  } else {
    for (const i64 value : attribute.integers) numbers.push_back({static_cast<Real>(value)});
  }
  const Dims shape = is_list ? Dims{std::ssize(numbers)} : Dims{};
  return Builder::constant(is_real ? Type::f32 : Type::i64, shape, std::move(numbers));
}

List Call::read_shape(std::size_t index, std::string_view role, bool& to_batch) const {
  const Value& value = in(index);
  expect(is_integral(value->type), "its {} must be of integers, not {}", role, name_of(value->type));
  const Numbers numbers = builder.read(value, role);
  to_batch = to_batch && !numbers.empty() && numbers[0].batch == BatchUse::multiple;
  List list;
  for (const Number& number : numbers) {
    if (!to_batch || !list.empty()) builder.depend_on(number);
    list.push_back(static_cast<i64>(round_to(Type::i64, number.value)));
  }
  return list;
}

List Call::read_integers(std::size_t index, std::string_view role) const {
  bool to_batch = false;
  return read_shape(index, role, to_batch);
}

std::vector<double> Call::read_reals(std::size_t index, std::string_view role) const {
  std::vector<double> reals;
  for (const Number& number : builder.read(in(index), role)) {
    builder.depend_on(number);
    reals.push_back(static_cast<double>(number.value));
  }
  return reals;
}

std::optional<List> Call::list(std::string_view name, std::size_t index) const {
  if (!has(index)) return integers(name);
  expect(find(name) == nullptr, "it has {} both as an attribute and as an input", name);
  return read_integers(index, name);
}

i64 axis_in(i64 axis, i64 rank) {
  expect(axis >= -rank && axis < rank, "a value with {} axes has no axis {}", rank, axis);
  return axis < 0 ? axis + rank : axis;
}

List axes_in(const List& axes, i64 rank) {
  expect(std::ssize(axes) <= rank, "it names {} axes of a value with {}", axes.size(), rank);
  List result;
  for (const i64 axis : axes) {
    expect(std::ranges::count(result, axis_in(axis, rank)) == 0, "it names axis {} twice", axis);
    result.push_back(axis_in(axis, rank));
  }
  return result;
}

List axes_from(i64 first, i64 end) {
  List axes;
  for (i64 axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& entry : operator_table()) names.emplace_back(entry.first);
  return names;
}

const Operator& find_operator(std::string_view name, std::span<const AttributeProto> attributes) {
  const auto found = operator_table().find(name);
  if (found == operator_table().end()) {
    for (const auto& entry : operator_table()) {
      if (name.size() == entry.first.size() && lower_case(name) == lower_case(entry.first))
        refuse("the operator is spelled {}", entry.first);
    }
    refuse("the operator is not supported");
  }
  for (auto attribute = attributes.begin(); attribute != attributes.end(); ++attribute) {
    check_attribute(*found->second, *attribute);
    expect(std::ranges::find(attributes, attribute->name, &AttributeProto::name) == attribute,
           "it has the attribute \"{}\" twice", attribute->name);
  }
  return *found->second;
}

Values translate_call(const Operator& op, Call& call) {
  expect(call.inputs.size() <= op.most_inputs, "it has {} inputs, but takes at most {}", call.inputs.size(),
         op.most_inputs);
  Values results{op.translate(call)};
  results.insert(results.end(), call.more_results.begin(), call.more_results.end());
  results.resize(call.wanted.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (call.wanted[i] && !results[i]) refuse("its result {} is not supported, counting from 0", i);
  }
  return results;
}

}  // namespace kstamp::graph::onnx
