#include "api/workload/custom_row.hpp"

#include "api/workload/custom_launch.hpp"
#include "base/json_document.hpp"
#include "base/printable.hpp"
#include "jit/source_lines.hpp"
#include "ops/custom/options.hpp"
#include "ops/custom/row.hpp"
#include "ops/custom/state.hpp"
#include "plan/fields.hpp"

namespace kstamp::detail::custom {
namespace {

/// A list's items. Any other value stands for a list of one, and an absent one for none.
std::span<const json::Value> items_of(const json::Value* value) {
  if (value == nullptr) return {};
  return value->is_array() ? std::span(value->get_ref<const json::Value::array_t&>()) : std::span(value, 1);
}

std::string string_of(const json::Document& row, const json::Value& value, std::string_view field) {
  std::string string = value.is_string() ? value.get<std::string>() : "";
  if (string.empty() || string.find('\0') != std::string::npos)
    reject_field(field, "must be a name in quotes, not {}.", row.describe(value));
  return string;
}

/// `2.0` stays a float, since `1 / X` must not change its meaning.
TuneValue value_of(const json::Document& row, const json::Value& value, const std::string& field) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_number())
    reject_field(field, "must be a number, a bool, a string or a list of those, not {}.",
                 row.describe(value));
  if (row.is_written_as_float(value)) return value.get<double>();
  const std::optional<i64> whole = json::whole(value);
  if (!whole) reject_field(field, "is {}, which does not fit 64 signed bits.", row.describe(value));
  return *whole;
}

/// An axis for each member of the `tile` and the `defines` of `owner`, which is the row or its reference.
std::vector<Space::Axis> read_axes(const json::Document& row, const Field& owner) {
  std::vector<Space::Axis> axes;
  for (const auto& [key, prefix] :
       {std::pair("tile", std::string_view()), std::pair("defines", macro_prefix)}) {
    const std::optional<Field> object = owner.find(key);
    if (!object) continue;
    for (const Field& constant : object->members(R"(an object such as {"BLOCK": 128})")) {
      Space::Axis& axis = axes.emplace_back(Space::Axis{std::string(prefix) + constant.key()});
      for (const json::Value& value : items_of(&constant.value()))
        axis.values.push_back(value_of(row, value, printable(constant.name())));
    }
  }
  return axes;
}

/// `item` is a word of a command line, or a list of one option's alternatives, where "" leaves it out.
Space::Axis read_option_axis(const json::Document& row, const json::Value& item) {
  Space::Axis axis;
  std::vector<std::optional<TuneValue>> values;
  for (const json::Value& word : items_of(&item)) {
    values.emplace_back();
    if (word.is_string() && word.get<std::string>().empty()) continue;
    const Option option = word.is_string() ? read_option(word.get<std::string>()) : Option();
    if (!is_option(option.name))
      reject_field("options", "has {}, but an option is one word, as \"--maxrregcount=128\".",
                   row.describe(word));
    if (!axis.name.empty() && axis.name != option.name) {
      reject_field("options", "has {} and {} in one inner list, which must hold the values of one option.",
                   json::excerpt(axis.name), json::excerpt(option.name));
    }
    axis.name = option.name;
    values.back() = option.value;
  }
  if (axis.name.empty()) reject_field("options", "has {}, which names no option.", row.describe(item));
  for (const auto& value : values) axis.values.push_back(value.value_or(absent_option(axis.name)));
  return axis;
}

Space read_space(const json::Document& row) {
  Space space{read_axes(row, Field(row))};
  for (const json::Value& item : items_of(json::find(row.root, "options")))
    space.axes.push_back(read_option_axis(row, item));
  std::size_t count = 1;
  for (const Space::Axis& axis : space.axes) {
    count *= axis.values.size();
    if (count > max_combinations_in_row)
      reject_field("tile", "has more than {} combinations. Split the row.", max_combinations_in_row);
  }
  return space;
}

std::map<std::string, i64> read_sizes(const Field& object, const TuneValues& constants) {
  std::map<std::string, i64> sizes;
  for (const Field& size : object.members(R"(an object such as {"n": 4096})")) {
    if (!jit::is_identifier(size.key()) || constants.contains(size.key()))
      size.reject(text("the size {} needs a name of letters and digits that no constant has.",
                       json::excerpt(size.key())));
    sizes[size.key()] = size.integer();
  }
  return sizes;
}

void try_shape(const Formulas& shape, const TuneValues& all_names, const TuneValues& fixed_names) {
  dims_of(shape, all_names);
  try {
    dims_of(shape, fixed_names);
  } catch (const FieldError& error) {
    reject_field(error.field(),
                 "names a constant that is swept, but all candidates run on the same tensors.");
  }
}

/// Finds a wrong name or a slip in a formula now, and not when its turn comes in a sweep.
void try_formulas(const RowState& row, const Constants& constants) {
  const Target any_target = Target::named("h100");
  const TuneValues names = row.names(constants, &any_target);
  row.geometry.value().at(names);
  if (row.reference) row.reference->geometry.at(row.names(row.reference->known, &any_target));
  for (const RowArgument& argument : row.arguments) {
    if (argument.role == TuneArgument::Role::scalar) argument.value.number(names);
    if (argument.shape) try_shape(*argument.shape, names, row.names(row.fixed(), &any_target));
    dims_of(argument.box, names);
    argument.swizzle_bytes.integer(names);
  }
}

}  // namespace

std::vector<Problem> RowReader::read(const json::Document& row, const std::string& folder) {
  const Field fields(row);
  std::vector<std::string> entries;
  for (const json::Value& value : items_of(&row.root.at("entry")))
    entries.push_back(string_of(row, value, "entry"));
  std::vector<Space::Axis> axes = distinct_axes(read_space(row).axes);
  const std::size_t combinations = count_combinations(axes);
  // A row without lists takes no more room than its text, which has a limit of its own.
  if (combinations > 1) count(row, combinations);

  const auto state = std::make_shared<RowState>(
      RowState{template_of(fields.member("template"), fields, folder), std::move(entries), std::move(axes)});
  const Constants first = combination(state->axes, 0);
  spec_of(Access::state(state->source).source, state->entries, first);  // Refuses a wrong entry or macro.
  if (const auto field = fields.find("sizes")) state->sizes = read_sizes(*field, state->names(first));
  if (const auto field = fields.find("constraints"))
    state->constraints = read_formulas(*field, json::max_items);
  for (const Formula& constraint : state->constraints) constraint.check(state->names(first));

  const bool has_launch =
      std::ranges::any_of(launch_fields, [&](const char* key) { return fields.find(key).has_value(); });
  std::vector<Problem> problems;
  for (std::size_t index = 0; index < combinations; ++index) {
    if (!state->constraints.empty() && !state->allows(combination(state->axes, index))) continue;
    if (has_launch) read_launch(row, folder, *state, combination(state->axes, index));
    problems.push_back(problem_of(state, index));
    if (has_launch) break;
  }
  if (problems.empty()) reject_field("constraints", "leave no combination of the constants.");
  return problems;
}

CustomTemplate RowReader::template_of(const Field& name, const Field& row, const std::string& folder) {
  std::vector<std::string> paths{read_path(name, folder)};
  if (const auto folders = row.find("include_folders")) {
    for (const Field& each : folders->items()) paths.push_back(read_path(each, folder));
  }
  const Includes includes{.folders = {paths.begin() + 1, paths.end()}};
  if (source_ && name.name() == "template")
    return CustomTemplate::from_string(name.string(), *source_, includes);
  std::shared_ptr<const CustomTemplate>& source = templates_[paths];
  if (!source) source = std::make_shared<CustomTemplate>(CustomTemplate::from_file(paths.front(), includes));
  return *source;
}

void RowReader::read_launch(const json::Document& row, const std::string& folder, RowState& state,
                            const Constants& first) {
  const Field fields(row);
  if (state.entries.size() > 1) fields.member("entry").must_be("one name in a row that is launched");
  state.geometry = read_geometry(fields);
  state.arguments = read_arguments(fields, folder);
  if (const auto field = fields.find("seed")) state.seed = static_cast<std::uint64_t>(field->integer());
  if (fields.find("reference")) state.reference = read_reference(row, folder, state, first);
  try_formulas(state, first);
  state.text = portable_text(row.root, folder);
}

RowReference RowReader::read_reference(const json::Document& row, const std::string& folder,
                                       const RowState& state, const Constants& first) {
  const Field object = Field(row).member("reference");
  object.allow_only(
      {"template", "entry", "tile", "defines", "grid", "block", "shared_bytes", "cluster", "cooperative"},
      R"(an object such as {"tile": {"BLOCK": 32}} or {"entry": "naive", "grid": 1, "block": 32})");
  const std::optional<Field> file = object.find("template");
  const std::optional<Field> entry = file ? object.require("entry") : object.find("entry");

  TuneValues constants = (file ? state.fixed() : first).values();
  for (const Space::Axis& axis : read_axes(row, object)) {
    if (axis.values.size() != 1) object.reject("the reference takes one value for each of its constants.");
    if (!entry && !constants.contains(axis.name))
      object.reject(
          text("the reference sets {}, which is no constant of the row.", json::excerpt(axis.name)));
    constants[axis.name] = axis.values[0];
  }
  TuneValues known = constants;
  known.insert(first.values().begin(), first.values().end());
  RowReference reference{file ? template_of(*file, Field(row), folder) : state.source,
                         entry ? entry->string() : state.entries.front(), constants, known,
                         read_geometry(object, entry ? RowGeometry() : state.geometry.value())};
  spec_of(Access::state(reference.source).source, {reference.entry}, reference.constants);
  return reference;
}

void RowReader::count(const json::Document& row, std::size_t combinations) {
  constexpr std::string_view remedy = "List fewer values, or split the workload and take one part at a time.";
  combinations_ += combinations;
  if (combinations_ > max_total_combinations) {
    reject_field("tile",
                 "has {} combinations, which brings the custom rows to {}, over the limit of {} in all. {}",
                 combinations, combinations_, max_total_combinations, remedy);
  }
  const std::size_t bytes = json::to_line(row.root).size();
  expanded_bytes_ += combinations * bytes;
  if (expanded_bytes_ > max_expanded_bytes) {
    reject_field(
        "tile",
        "has {} combinations in a row of {} bytes. Written out, the custom rows would pass the limit "
        "of {} MiB in all. {}",
        combinations, bytes, max_expanded_bytes >> 20, remedy);
  }
}

}  // namespace kstamp::detail::custom
