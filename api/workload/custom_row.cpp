#include "api/workload/custom_row.hpp"

#include "base/json_document.hpp"
#include "base/printable.hpp"
#include "ops/custom/options.hpp"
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

/// An axis for each member of the object `field`, named with `prefix`.
void read_axes(const json::Document& row, const char* field, std::string_view prefix, Space& space) {
  const json::Value* object = json::find(row.root, field);
  if (object == nullptr) return;
  if (!object->is_object())
    reject_field(field, "must be an object such as {{\"BLOCK\": 128}}, not {}.", row.describe(*object));
  for (const auto& [name, constant] : object->items()) {
    if (constant.is_null()) continue;
    Space::Axis& axis = space.axes.emplace_back(Space::Axis{std::string(prefix) + name});
    for (const json::Value& value : items_of(&constant))
      axis.values.push_back(value_of(row, value, text("{}.{}", field, printable(name))));
  }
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
  Space space;
  read_axes(row, "tile", "", space);
  read_axes(row, "defines", macro_prefix, space);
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

}  // namespace

std::vector<Problem> RowReader::read(const json::Document& row, const std::string& folder) {
  const auto path_of = [&](const json::Value& value, std::string_view field) {
    const std::string path = string_of(row, value, field);
    return path.starts_with('/') ? path : folder + path;
  };
  std::vector<std::string> entries;
  for (const json::Value& value : items_of(&row.root.at("entry")))
    entries.push_back(string_of(row, value, "entry"));
  std::vector<Space::Axis> axes = distinct_axes(read_space(row).axes);
  const std::size_t combinations = count_combinations(axes);
  // A row without lists takes no more room than its text, which has a limit of its own.
  if (combinations > 1) count(row, combinations);

  std::vector<std::string> paths{path_of(row.root.at("template"), "template")};
  for (const json::Value& value : items_of(json::find(row.root, "include_folders")))
    paths.push_back(path_of(value, "include_folders"));
  std::shared_ptr<const CustomTemplate>& source = templates_[paths];
  if (!source) {
    source = std::make_shared<CustomTemplate>(
        CustomTemplate::from_file(paths.front(), {.folders = {paths.begin() + 1, paths.end()}}));
  }
  spec_of(Access::state(*source).source, entries, combination(axes, 0));  // Refuses a wrong entry or macro.

  const auto shared =
      std::make_shared<const RowState>(RowState{*source, std::move(entries), std::move(axes)});
  std::vector<Problem> problems;
  problems.reserve(combinations);
  for (std::size_t index = 0; index < combinations; ++index) problems.push_back(problem_of(shared, index));
  return problems;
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
