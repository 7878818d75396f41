// One row of a workload file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "api/workload/custom_row.hpp"
#include "base/json.hpp"
#include "kstamp/workload.hpp"
#include "plan/epilogue.hpp"

namespace kstamp::detail {

/// The newest `version` that a row may state.
inline constexpr i64 workload_version = 1;

/// Throws `json::LineError` at the field that is wrong. `file` is left empty. Only a custom row can give
/// several rows, and its paths are relative to `folder`.
std::vector<WorkloadRow> read_row(json::Document row, const std::string& folder,
                                  custom::RowReader& custom_rows);
/// For the row of a built-in op.
Problem read_problem(json::Value row);

/// `Problem::from_json`.
Problem parse_problem(std::string_view json, custom::RowReader& custom_rows);
/// `read_workload` for a file's bytes.
std::vector<WorkloadRow> parse_workload(std::string bytes, const std::string& file);
/// For one of several files that are held in memory together.
std::vector<WorkloadRow> parse_workload(std::string bytes, const std::string& file,
                                        custom::RowReader& custom_rows);

}  // namespace kstamp::detail
