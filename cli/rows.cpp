#include "cli/rows.hpp"

#include <algorithm>

#include "api/network/workload.hpp"
#include "api/workload/row.hpp"
#include "api/workload/source.hpp"
#include "base/json.hpp"
#include "base/printable.hpp"
#include "cli/shape_name.hpp"
#include "kstamp/select_each.hpp"
#include "ops/custom/row.hpp"

namespace kstamp::cli {

std::vector<WorkloadRow> read_rows(const std::vector<std::string>& files, const ModelFlags& flags) {
  const ModelOptions options = parse_model_flags(flags, files);
  std::vector<WorkloadRow> all;
  detail::custom::RowReader custom_rows;
  for (const std::string& file : files) {
    try {
      std::vector<WorkloadRow> rows =
          detail::is_onnx_path(file)
              ? detail::read_onnx_workload(file, options.reading, options.network)
              : detail::parse_workload(detail::read_workload_bytes(file), file, custom_rows);
      if (rows.empty()) tell("{}: the file has no rows.", file);
      std::move(rows.begin(), rows.end(), std::back_inserter(all));
    } catch (const Error& error) {
      throw Error(ErrorKind::bad_file, error.what());
    }
  }
  return all;
}

void merge_unlaunched_rows(std::vector<WorkloadRow>& rows) {
  const auto are_of_one_row = [](const WorkloadRow& a, const WorkloadRow& b) {
    const auto state = detail::custom::row_state_of(a.problem);
    return state && state == detail::custom::row_state_of(b.problem);
  };
  rows.erase(std::unique(rows.begin(), rows.end(), are_of_one_row), rows.end());
}

std::vector<Planned> plan_rows(const Runtime& runtime, const std::vector<WorkloadRow>& rows,
                               const Preference& preference, unsigned jobs) {
  std::vector<Problem> problems;
  problems.reserve(rows.size());
  for (const WorkloadRow& row : rows) problems.push_back(row.problem);
  std::vector<Planned> planned(rows.size());
  const auto keep = [&](Selection selection) {
    planned[selection.index] = {std::move(selection.plan), std::move(selection.error)};
    return true;
  };
  select_each(runtime, problems, keep, preference, jobs);
  return planned;
}

std::string name_of(const WorkloadRow& row) { return row.name.empty() ? shape_name(row.problem) : row.name; }

std::string label_of(const WorkloadRow& row) { return printable(name_of(row)); }

std::string place_of(const WorkloadRow& row) {
  const std::string place = text("{}:{}: {}", escape_controls(row.file), row.line, row.problem.op());
  return row.name.empty() ? place : text("{} {}", place, json::excerpt(row.name));
}

Exit tell_failure(const WorkloadRow& row, const Error& error) {
  tell("{}: {}", place_of(row), error.what());
  return exit_for(error);
}

std::string tile_text(const Tile& tile) {
  std::vector<std::string> constants;
  for (const auto& [name, value] : tile) constants.push_back(text("{}={}", name, value));
  return join(constants, " ");
}

std::string tile_json(const Tile& tile) {
  json::Object constants;
  for (const auto& [name, value] : tile) constants.integer(name, value);
  return constants.text();
}

}  // namespace kstamp::cli
