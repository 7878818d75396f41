#include "api/network/options.hpp"

#include "api/workload/field.hpp"

namespace kstamp::detail {
namespace {

/// Calls `read` for each member of the object in `json` that is not null.
template <class Read>
void for_each_member(std::string_view subject, std::string_view json, const Read& read) {
  try {
    const json::Document document(json::parse_object(json));
    for (const Field& field : Field(document).members("an object")) read(field);
  } catch (const Error& error) {
    fail(ErrorKind::invalid_problem, "{}: {}", subject, error.what());
  }
}

Attribute read_attribute(const Field& field) {
  const json::Value& value = field.value();
  if (value.is_string()) return field.string();
  if (value.is_boolean()) return i64{field.flag()};
  if (value.is_number_float()) return field.number();
  if (value.is_number()) return field.integer();
  if (!value.is_array()) field.must_be("a number, a string or a list of numbers");
  std::vector<i64> integers;
  std::vector<double> reals;
  for (const Field& item : field.items()) {
    reals.push_back(item.number());
    if (item.value().is_number_integer()) integers.push_back(item.integer());
  }
  return integers.size() == reals.size() ? Attribute(integers) : Attribute(reals);
}

}  // namespace

OnnxOptions read_onnx_options(std::string_view json) {
  OnnxOptions options;
  for_each_member("the options", json, [&](const Field& field) {
    if (field.key() == "sizes") {
      for (const Field& size : field.members(R"(an object such as {"batch": 8})"))
        options.sizes[size.key()] = size.integer();
    } else if (field.key() == "outputs") {
      for (const Field& name : field.items()) options.outputs.push_back(name.string());
    } else if (field.key() == "shapes") {
      for (const Field& shape : field.members(R"(an object such as {"image": [8, 3, 64, 64]})"))
        options.shapes[shape.key()] = shape.dims();
    } else {
      field.reject_unknown({"sizes", "outputs", "shapes"});
    }
  });
  return options;
}

NetworkOptions read_network_options(std::string_view json) {
  static constexpr Spelling maths[] = {{"exact", Math::exact}, {"tf32", Math::tf32}};
  NetworkOptions options;
  for_each_member("the options", json, [&](const Field& field) {
    if (field.key() == "dtype") {
      options.dtype = static_cast<DType>(read_choice(field, float_spellings()));
    } else if (field.key() == "math") {
      options.math = static_cast<Math>(read_choice(field, maths));
    } else if (field.key() == "tensors") {
      options.tensors = read_tensor_layouts(field);
    } else if (field.key() == "channels_last") {
      options.channels_last = field.flag();
    } else {
      field.reject_unknown({"dtype", "math", "tensors", "channels_last"});
    }
  });
  return options;
}

Attributes read_attributes(std::string_view json) {
  Attributes attributes;
  for_each_member("the attributes", json,
                  [&](const Field& field) { attributes[field.key()] = read_attribute(field); });
  return attributes;
}

}  // namespace kstamp::detail
