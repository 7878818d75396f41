#include "api/workload/custom_launch.hpp"

#include "cache/layers.hpp"

namespace kstamp::detail::custom {
namespace {

using Role = TuneArgument::Role;

constexpr Spelling role_spellings[] = {
    {"input", Role::input}, {"output", Role::output}, {"in_out", Role::in_out}, {"scratch", Role::scratch}};

Formula read_formula(const Field& field) {
  const json::Value& value = field.value();
  if (value.is_string()) return {field.name(), field.string()};
  if (!value.is_number() && !value.is_boolean()) field.must_be("a number, or an expression in quotes");
  return {field.name(), value.dump()};
}

/// Unset for bytes.
std::optional<DType> read_element(const Field& field) {
  std::vector<std::string> words{"u8", "uint8"};
  std::vector<std::optional<DType>> meanings(words.size());
  for (const DTypeInfo& info : dtype_table) {
    for (const std::string_view name : info.names) {
      if (name.empty()) continue;
      words.emplace_back(name);
      meanings.emplace_back(info.dtype);
    }
  }
  return meanings[field.index_of(field.string(), words)];
}

double read_tolerance(const Field& field) {
  if (field.number() < 0) field.must_be("0 or more");
  return field.number();
}

/// A tensor's values before the launch.
void read_values(const Field& tensor, const std::string& folder, RowArgument& argument) {
  const std::optional<Field> file = tensor.find("file");
  const std::optional<Field> random = tensor.find("random");
  const std::optional<Field> fill = tensor.find("fill");
  const int given = int{file.has_value()} + int{random.has_value()} + int{fill.has_value()};
  const bool has_values = argument.role != Role::output && argument.role != Role::scratch;
  if (given > (has_values ? 1 : 0)) {
    tensor.reject(text("{} {}", json::excerpt(argument.label),
                       has_values
                           ? R"(takes only one of "file", "random" and "fill".)"
                           : R"(has values before the launch, so its "role" must be "input" or "in_out".)"));
  }
  const bool holds_integers = !argument.dtype || is_integer(*argument.dtype);
  if (file) {
    argument.file = read_path(*file, folder);
  } else if (fill) {
    argument.random = {fill->number(), fill->number()};
  } else if (random) {
    const std::vector<Field> ends = random->items();
    if (ends.size() != 2 || ends[0].number() >= ends[1].number()) random->must_be("a range such as [0, 10]");
    argument.random = {ends[0].number(), ends[1].number()};
  } else if (has_values && argument.dtype && holds_integers) {
    tensor.reject(text(
        R"({} holds integers, which may be indices. Give their range as "random": [0, 10], or a "file".)",
        json::excerpt(argument.label)));
  } else {
    argument.random = argument.dtype ? std::array{-1.0, 1.0} : std::array{0.0, 256.0};
  }
}

RowArgument read_tensor_argument(const Field& tensor, const std::string& folder, RowArgument argument) {
  std::vector<std::string> known{"name", "dtype", "shape", "file", "random", "fill"};
  if (argument.role != Role::variable)
    known.insert(known.end(), {"role", "expected", "atol", "rtol", "box", "swizzle_bytes", "value"});
  tensor.allow_only(known, R"(an object such as {"dtype": "f32", "shape": [16]})");
  argument.dtype = read_element(tensor.require("dtype"));
  if (const auto field = tensor.find("role"))
    argument.role = static_cast<Role>(read_choice(*field, role_spellings));
  if (const auto field = tensor.find("shape")) argument.shape = read_formulas(*field, Dims::max_rank);
  read_values(tensor, folder, argument);

  for (const char* name : {"expected", "atol", "rtol"}) {
    if (!tensor.find(name) || argument.role == Role::output || argument.role == Role::in_out) continue;
    tensor.reject(text(R"({} has "{}", so its "role" must be "output" or "in_out".)",
                       json::excerpt(argument.label), name));
  }
  if (const auto field = tensor.find("expected")) argument.expected = read_path(*field, folder);
  if (const auto field = tensor.find("atol")) argument.tolerance.absolute = read_tolerance(*field);
  if (const auto field = tensor.find("rtol")) argument.tolerance.relative = read_tolerance(*field);
  if (argument.file.empty() && argument.expected.empty()) tensor.require("shape");

  if (!tensor.find("box") && !tensor.find("swizzle_bytes")) return argument;
  argument.box = read_formulas(tensor.require("box"), Dims::max_rank);
  if (argument.box.empty()) tensor.member("box").must_be("an extent for each axis");
  if (!argument.dtype) tensor.member("dtype").must_be("a type of 2 bytes or more, for a tensor map");
  if (const auto field = tensor.find("swizzle_bytes")) argument.swizzle_bytes = read_formula(*field);
  return argument;
}

void read_scalar_type(const Field& field, RowArgument& argument) {
  for (const std::size_t bytes : {1, 2, 4, 8}) {
    const std::string word = lower_case(field.string());
    if (word == text("u{}", 8 * bytes) || word == text("uint{}", 8 * bytes)) argument.unsigned_bytes = bytes;
  }
  if (argument.unsigned_bytes == 0) argument.dtype = read_element(field);
}

RowArgument read_parameter(const Field& field, const std::string& folder) {
  RowArgument argument{.label = field.name()};
  if (field.value().is_null()) {
    argument.value = {field.name(), "0"};
  } else if (!field.value().is_object()) {
    argument.value = read_formula(field);
  } else if (const auto value = field.find("value")) {
    field.allow_only({"name", "dtype", "value"}, "an object");
    argument.value = read_formula(*value);
    if (const auto dtype = field.find("dtype")) read_scalar_type(*dtype, argument);
  } else {
    argument.role = Role::input;
    return read_tensor_argument(field, folder, std::move(argument));
  }
  return argument;
}

void make_absolute(json::Value& path, const std::string& folder) {
  if (path.is_string())
    path =
        cache::absolute((path.get<std::string>().starts_with('/') ? "" : folder) + path.get<std::string>());
  if (!path.is_array()) return;
  for (json::Value& each : path) make_absolute(each, folder);
}

/// `object` is a row, a tensor or a reference.
void make_paths_absolute(json::Value& object, const std::string& folder) {
  for (const char* key : {"template", "include_folders", "file", "expected"}) {
    if (object.contains(key)) make_absolute(object[key], folder);
  }
}

}  // namespace

Formulas read_formulas(const Field& field, std::size_t most) {
  Formulas formulas;
  for (const Field& item : field.items()) formulas.push_back(read_formula(item));
  if (formulas.size() > most) field.must_be(text("a list of at most {}", most));
  return formulas;
}

std::string read_path(const Field& field, const std::string& folder) {
  const std::string path = field.value().is_string() ? field.string() : "";
  if (path.empty() || path.find('\0') != std::string::npos) field.must_be("a name in quotes");
  return path.starts_with('/') ? path : folder + path;
}

RowGeometry read_geometry(const Field& object, RowGeometry defaults) {
  RowGeometry geometry = std::move(defaults);
  if (geometry.grid.empty() || object.find("grid")) geometry.grid = read_formulas(object.require("grid"), 3);
  if (geometry.block.empty() || object.find("block"))
    geometry.block = read_formulas(object.require("block"), 3);
  if (const auto field = object.find("cluster")) geometry.cluster = read_formulas(*field, 3);
  if (const auto field = object.find("shared_bytes")) geometry.shared_bytes = read_formula(*field);
  if (const auto field = object.find("cooperative")) geometry.cooperative = field->flag();
  if (const auto field = object.find("dependent")) geometry.dependent = field->flag();
  return geometry;
}

std::vector<RowArgument> read_arguments(const Field& row, const std::string& folder) {
  std::vector<RowArgument> arguments;
  if (const auto list = row.find("arguments")) {
    if (!list->value().is_array()) list->must_be("a list, in the order of the kernel's parameters");
    for (const Field& field : list->numbered_items()) arguments.push_back(read_parameter(field, folder));
  }
  if (const auto variables = row.find("variables")) {
    for (const Field& field :
         variables->members(R"(an object such as {"table": {"dtype": "f32", "shape": 16}})"))
      arguments.push_back(read_tensor_argument(field, folder, {Role::variable, field.name(), field.key()}));
  }
  return arguments;
}

std::string portable_text(json::Value row, const std::string& folder) {
  for (const char* label : {"name", "count", "version"}) row.erase(label);
  make_paths_absolute(row, folder);
  if (row.contains("reference")) make_paths_absolute(row["reference"], folder);
  for (const char* key : {"arguments", "variables"}) {
    if (!row.contains(key)) continue;
    for (json::Value& tensor : row[key]) make_paths_absolute(tensor, folder);
  }
  // Unlike `json::to_line`, this keeps the point of 2.0, which makes a constant a float.
  return row.dump(-1, ' ', false, json::Value::error_handler_t::replace);
}

}  // namespace kstamp::detail::custom
