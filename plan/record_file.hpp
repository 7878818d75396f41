// Files of tuning records: each problem's winner on each GPU model, one JSON object a line.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "plan/setting.hpp"

namespace kstamp::tuning {

inline constexpr i64 records_version = 1;

struct Record {
  std::string gpu{};  ///< `Target::model()`.
  std::string key{};  ///< A JSON object; the order of its members does not matter.
  Setting winner{};
  double microseconds = 0;
  std::string date{};   ///< ISO 8601, in UTC. Of two records with one key, the later counts.
  std::string place{};  ///< `file:line`, where it was read.
};

/// The same text for keys that differ only in the order of members or the spelling of numbers.
std::string canonical_key(const std::string& key);

/// With no newline.
std::string line_of(const Record& record);

/// A line that is neither a record, a comment nor blank.
struct UnreadLine {
  std::size_t number = 0;
  std::string reason{};
  std::string later_record{};  ///< The line, where it is no damage but a record of a later version.
};

/// Calls `take` for each record of a file's contents, and returns the other lines. Those for which `take`
/// throws `Error` are among them.
std::vector<UnreadLine> for_each_record(std::string_view contents, const std::string& path,
                                        const std::function<void(Record)>& take);

/// Throws `bad_file` unless `save_record` can write there, and what is there is records.
void check_records_output(const std::string& path);
/// Puts `record` in the file, in place of those that it supersedes. Safe from many processes.
void save_record(const std::string& path, const Record& record);

}  // namespace kstamp::tuning
