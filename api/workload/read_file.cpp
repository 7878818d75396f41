// Splits a workload into rows.
#include "api/network/workload.hpp"
#include "api/workload/row.hpp"
#include "api/workload/source.hpp"
#include "base/encoding.hpp"
#include "base/json_document.hpp"
#include "base/text.hpp"
#include "jit/paths.hpp"
#include "ops/custom/row.hpp"

namespace kstamp {
namespace detail {
namespace {

/// Byte order marks are skipped between any two rows, since files are joined with `cat`.
void skip_to_token(json::Cursor& cursor) {
  constexpr std::string_view separators = " \t\n,";
  while (!cursor.rest.empty()) {
    if (cursor.rest.starts_with(byte_order_mark)) {
      cursor.rest.remove_prefix(byte_order_mark.size());
      continue;
    }
    if (separators.find(cursor.rest.front()) == std::string_view::npos) return;
    if (cursor.rest.front() == '\n') ++cursor.line;
    cursor.rest.remove_prefix(1);
  }
}

/// A list of rows is taken apart here, not by the JSON parser, so that its limits apply to each row.
std::vector<WorkloadRow> read_rows(std::string bytes, const std::string& folder,
                                   custom::RowReader& custom_rows) {
  const std::string content = clean_text(std::move(bytes));
  std::vector<WorkloadRow> rows;
  json::Cursor cursor{content};
  i64 list_line = 0;
  for (skip_to_token(cursor); !cursor.rest.empty(); skip_to_token(cursor)) {
    const char token = cursor.rest.front();
    if (token == '{') {
      for (WorkloadRow& row : read_row(json::Document::parse(cursor), folder, custom_rows))
        rows.push_back(std::move(row));
    } else if (token == (list_line == 0 ? '[' : ']')) {
      list_line = token == '[' ? cursor.line : 0;
      cursor.rest.remove_prefix(1);
    } else {
      throw json::LineError(ErrorKind::bad_file, cursor.line,
                            text("expected a row, which is a JSON object such as {{\"op\": \"conv\", ...}}, "
                                 "but found {}.",
                                 json::excerpt(cursor.rest.substr(0, cursor.rest.find('\n')))));
    }
  }
  if (list_line != 0) {
    throw json::LineError(ErrorKind::bad_file, list_line,
                          "the list that starts here has no closing \"]\". Was the file cut short?");
  }
  return rows;
}

}  // namespace

std::vector<WorkloadRow> parse_workload(std::string bytes, const std::string& file) {
  custom::RowReader custom_rows;
  return parse_workload(std::move(bytes), file, custom_rows);
}

std::vector<WorkloadRow> parse_workload(std::string bytes, const std::string& file,
                                        custom::RowReader& custom_rows) {
  try {
    std::vector<WorkloadRow> rows = read_rows(std::move(bytes), jit::folder_of(file), custom_rows);
    for (WorkloadRow& row : rows) row.file = file;
    return rows;
  } catch (const json::LineError& error) {
    fail(error.kind(), "{}:{}: {}", file, error.line(), error.what());
  } catch (const std::bad_alloc&) {
    fail(ErrorKind::bad_file,
         "{}: its rows do not fit in memory. Split the file, and take one part at a time.", file);
  }
}

Problem parse_problem(std::string_view json, custom::RowReader& custom_rows) {
  try {
    const std::vector<WorkloadRow> rows = read_rows(std::string(json), {}, custom_rows);
    if (rows.size() > 1 && rows.front().problem.op() == custom::op_name && rows[0].line == rows[1].line) {
      fail(ErrorKind::invalid_problem,
           "the row's lists make {} problems. Give each constant one value, or give the row a \"grid\".",
           rows.size());
    }
    if (rows.size() != 1) {
      fail(ErrorKind::invalid_problem, "a problem is one JSON object, but the text has {}.", rows.size());
    }
    return rows.front().problem;
  } catch (const json::LineError& error) {
    // There is no file to blame.
    throw Error(error.kind() == ErrorKind::bad_file ? ErrorKind::invalid_problem : error.kind(),
                error.what());
  }
}

}  // namespace detail

std::vector<WorkloadRow> read_workload(const std::string& path) {
  if (detail::is_onnx_path(path)) return detail::read_onnx_workload(path);
  return detail::parse_workload(detail::read_workload_bytes(path), path);
}

Problem Problem::from_json(std::string_view json) {
  detail::custom::RowReader custom_rows;
  return detail::parse_problem(json, custom_rows);
}

}  // namespace kstamp
