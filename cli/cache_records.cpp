#include "cli/cache_records.hpp"

#include <algorithm>
#include <set>

#include "api/workload/record_problem.hpp"
#include "base/printable.hpp"
#include "cache/bundle.hpp"
#include "cache/records.hpp"
#include "cli/report.hpp"
#include "plan/record_file.hpp"

namespace kstamp::cli {
namespace {

using cache::Folder;

/// What the records are for: a GPU and a problem. Tuning again changes a record's line, but not this.
std::set<std::string> subjects_of(std::string_view records) {
  std::set<std::string> subjects;
  const auto add = [&](const tuning::Record& record) { subjects.insert(record.gpu + record.key); };
  for (const tuning::UnreadLine& line : tuning::for_each_record(records, {}, add)) {
    if (!line.later_record.empty()) subjects.insert(line.later_record);
  }
  return subjects;
}

bool has_kernels(const Folder& folder) {
  return std::ranges::any_of(
      folder.scan(), [](const cache::OwnFile& file) { return file.kind == cache::OwnFile::Kind::entry; });
}

void check_file(const std::string& path, CheckedRecords& checked) {
  const auto count = [&](const tuning::Record& record) {
    detail::read_record_problem(record.key);
    ++checked.sound;
  };
  for (const tuning::UnreadLine& line :
       tuning::for_each_record(cache::read_records_file(path, true), path, count)) {
    const std::string place = text("{}:{}", path, line.number);
    tell("{}{}: {}", line.later_record.empty() ? "" : "warning: ", escape_controls(place), line.reason);
    if (line.later_record.empty()) checked.damaged.push_back(place);
  }
}

}  // namespace

CheckedRecords check_records(const std::vector<Folder>& folders) {
  CheckedRecords checked;
  for (const Folder& folder : folders) {
    for (const std::string& warning : cache::misnamed_records(folder)) tell("warning: {}", warning);
    for (const std::string& name : folder.records_names()) {
      try {
        check_file(folder.records_path(name), checked);
      } catch (const Error& error) {
        tell("{}.", error.what());
        checked.damaged.push_back(folder.records_path(name));
      }
    }
  }
  return checked;
}

void check_nothing_is_lost(const std::vector<Folder>& folders, const std::string& bundle) {
  const cache::BundleContents old = cache::contents_of_bundle(bundle);
  std::string records;
  std::vector<std::string> roots;
  for (const Folder& folder : folders) {
    for (const std::string& name : folder.records_names())
      records.append(cache::read_records(folder, name)) += '\n';
    roots.push_back(folder.root());
  }
  constexpr std::string_view remedy =
      "Check KSTAMP_CACHE_DIR and --cache-dir. If they are right, `kstamp cache import` the bundle first, or "
      "delete it.";
  const bool is_empty = split(records, '\n').empty() && std::ranges::none_of(folders, has_kernels);
  if (is_empty && (old.entries > 0 || !split(old.records, '\n').empty()))
    fail(ErrorKind::cache, "there is nothing to export in {}, and what {} holds would be lost. {}",
         join(roots), bundle, remedy);

  std::set<std::string> lost = subjects_of(old.records);
  for (const std::string& subject : subjects_of(records)) lost.erase(subject);
  if (!lost.empty()) {
    fail(ErrorKind::cache, "{} holds {} tuning records that are not in {}, and they would be lost. {}",
         bundle, lost.size(), join(roots), remedy);
  }
}

}  // namespace kstamp::cli
