#include "api/workload/custom_row.hpp"

#include "base/json_document.hpp"
#include "base/printable.hpp"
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
    reject_field(field, "must be a number, a bool, a type's name or a list of those, not {}.",
                 row.describe(value));
  if (row.is_written_as_float(value)) return value.get<double>();
  const std::optional<i64> whole = json::whole(value);
  if (!whole) reject_field(field, "is {}, which does not fit 64 signed bits.", row.describe(value));
  return *whole;
}

Space read_space(const json::Document& row) {
  Space space;
  const json::Value* tile = json::find(row.root, "tile");
  if (tile == nullptr) return space;
  if (!tile->is_object())
    reject_field("tile", "must be an object such as {{\"BLOCK\": 128}}, not {}.", row.describe(*tile));
  std::size_t count = 1;
  for (const auto& [name, constant] : tile->items()) {
    if (constant.is_null()) continue;
    Space::Axis& axis = space.axes.emplace_back(Space::Axis{name});
    for (const json::Value& value : items_of(&constant))
      axis.values.push_back(value_of(row, value, "tile." + printable(name)));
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
  const std::string entry = string_of(row, row.root.at("entry"), "entry");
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
  spec_of(Access::state(*source).source, entry, {});  // Refuses a wrong entry.

  const auto shared = std::make_shared<const RowState>(RowState{*source, entry, std::move(axes)});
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
