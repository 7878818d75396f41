#include "plan/record_file.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/encoding.hpp"
#include "base/text.hpp"
#include "cache/bundle_format.hpp"
#include "cache/file.hpp"
#include "cache/records.hpp"
#include "cache/update.hpp"
#include "jit/known_targets.hpp"
#include "plan/setting.hpp"

namespace kstamp::tuning {
namespace {

json::Value with_sorted_members(json::Value value) {
  if (!value.is_structured()) return value;
  for (json::Value& item : value) item = with_sorted_members(std::move(item));
  if (value.is_array()) return value;
  std::map<std::string, json::Value> by_name;
  for (const auto& [name, item] : value.items()) by_name.emplace(name, std::move(item));
  return by_name;
}

/// A later release may know more names, so an unknown one is `unsupported`, not damage.
std::string read_gpu(const json::Value& line) {
  const auto given = json::member(line, "gpu", "string").get<std::string>();
  std::string model = jit::canonical_model(lower_case(given));
  if (model.empty()) {
    fail(given.empty() ? ErrorKind::bad_file : ErrorKind::unsupported,
         "\"gpu\" is {}, which names no GPU model. Write a target, as \"h100\", or the description that "
         "`kstamp doctor` prints",
         json::excerpt(given));
  }
  return model;
}

/// Members that it does not know are skipped, so that later releases can add some. A later version is
/// `unsupported`.
Record read_record(std::string_view words) {
  const json::Value line = json::parse_object(words);
  const json::Value& version = json::member(line, "version", "number");
  if (json::whole(version) != records_version) {
    fail(json::whole(version) > records_version ? ErrorKind::unsupported : ErrorKind::bad_file,
         "it has version {}, but this kstamp reads version {}", json::describe(version), records_version);
  }
  const json::Value key = with_sorted_members(json::member(line, "problem", "object"));
  Setting winner = read_setting(line);
  winner.strategy = lower_case(winner.strategy);
  return {read_gpu(line), json::to_line(key), std::move(winner),
          json::member(line, "microseconds", "number").get<double>(),
          json::member(line, "date", "string").get<std::string>()};
}

/// A file as an editor may have saved it. Blank lines are kept, for the line numbers.
std::vector<std::string_view> lines_of(std::string_view rest) {
  std::vector<std::string_view> lines;
  while (!rest.empty()) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    // On any line, since files are joined with `cat`.
    if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
    line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t\r")));
    lines.push_back(line.substr(0, line.find_last_not_of(" \t\r") + 1));
  }
  return lines;
}

bool is_conflict_marker(std::string_view line) {
  return line.starts_with("<<<<<<<") || line.starts_with("|||||||") || line.starts_with("=======") ||
         line.starts_with(">>>>>>>");
}

std::string with_record(const std::string& before, const Record& record) {
  const std::string wanted = canonical_key(record.key);
  const auto is_superseded = [&](std::string_view line) {
    try {
      const Record old = read_record(line);
      return old.gpu == jit::canonical_model(record.gpu) && old.key == wanted;
    } catch (const Error&) {
      return false;  // A comment, or a later release's record: it stays.
    }
  };
  // Taking the old line's place, and the file's line ends, keeps a diff to one line.
  const std::string line_end = before.find("\r\n") == std::string::npos ? "\n" : "\r\n";
  std::string fresh = line_of(record) + line_end;
  std::string after;
  for (const std::string_view line : lines_of(before))
    after += is_superseded(line) ? std::exchange(fresh, "") : std::string(line) + line_end;
  return after + fresh;
}

}  // namespace

std::string canonical_key(const std::string& key) {
  return json::to_line(with_sorted_members(json::parse_object(key)));
}

std::string line_of(const Record& record) {
  json::Object line;
  line.integer("version", records_version).string("gpu", record.gpu).raw("problem", record.key);
  write_setting(line, record.winner).number("microseconds", std::round(record.microseconds * 100) / 100);
  return line.string("date", record.date).text();
}

std::vector<UnreadLine> for_each_record(std::string_view contents, const std::string& path,
                                        const std::function<void(Record)>& take) {
  std::vector<UnreadLine> unread;
  std::size_t number = 0;
  for (const std::string_view line : lines_of(contents)) {
    ++number;
    if (line.empty() || line.starts_with('#')) continue;
    if (is_conflict_marker(line)) {
      unread.push_back({number, "a merge conflict is unresolved. Keep both sides, and delete its markers"});
      continue;
    }
    try {
      Record record = read_record(line);
      record.place = text("{}:{}", path, number);
      take(std::move(record));
    } catch (const Error& error) {
      unread.push_back({number, text("this tuning record is ignored: {}", error.what()),
                        std::string(error.kind() == ErrorKind::unsupported ? line : "")});
    }
  }
  return unread;
}

void check_records_output(const std::string& path) {
  try {
    const std::string file = cache::regular_file_behind(path);
    cache::AtomicFile(file).append("\n");  // Never committed.
    const std::string contents = cache::read_records_file(file, false);
    const std::vector<std::string_view> lines = lines_of(contents);
    const auto is_content = [](std::string_view line) { return !line.empty() && !line.starts_with('#'); };
    // A slip of the hand must not put records into a workload file or a bundle.
    if (std::any_of(lines.begin(), lines.end(), is_content) &&
        (contents.find("\"gpu\"") == std::string::npos || cache::starts_like_bundle(contents)))
      fail(ErrorKind::bad_file, "it holds something else");
  } catch (const Error& error) {
    fail(ErrorKind::bad_file, "tuning records cannot go to {}: {}.", path, error.what());
  }
}

void save_record(const std::string& path, const Record& record) {
  cache::update_file(path, [&] {
    std::string contents = with_record(cache::read_records_file(path, false), record);
    cache::require_records_size(path, contents.size());
    return contents;
  });
}

}  // namespace kstamp::tuning
