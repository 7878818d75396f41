#include "cli/cache_records.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "api/workload/record_problem.hpp"
#include "base/printable.hpp"
#include "cache/records.hpp"
#include "cli/report.hpp"
#include "ops/custom/row.hpp"
#include "plan/recorded.hpp"
#include "plan/records.hpp"

namespace kstamp::cli {
namespace {

using cache::Folder;

/// What a record is for: a GPU and a problem, however they are spelt.
std::string subject_of(const tuning::Record& record) {
  try {
    const detail::ProblemKey key = detail::read_record_problem(record.key);
    std::string subject = record.gpu + key.family;
    for (const i64 size : key.sizes) subject += text(" {}", size);
    return subject;
  } catch (const Error&) {
    return record.gpu + record.key;
  }
}

/// The time of each subject's latest record. A later release's line is its own subject.
std::map<std::string, i64> latest_times(std::string_view records) {
  std::map<std::string, i64> times;
  const auto add = [&](const tuning::Record& record) {
    i64& latest = times.try_emplace(subject_of(record), tuning::no_date).first->second;
    latest = std::max(latest, tuning::milliseconds_of(record.date));
  };
  for (const tuning::UnreadLine& line : tuning::for_each_record(records, {}, add)) {
    if (!line.later_record.empty()) times.emplace(line.later_record, tuning::no_date);
  }
  return times;
}

/// Empty where the record's date and time are sound.
std::string fault_in_measurement(const tuning::Record& record) {
  if (tuning::milliseconds_of(record.date) == tuning::no_date)
    return text(R"("date" is {}, but must be like "2026-03-01T09:30:00Z")", json::excerpt(record.date));
  if (record.microseconds < 0)
    return text(R"("microseconds" is {}, but cannot be negative)", record.microseconds);
  return {};
}

/// Why `select` would pass the record over; empty if it would not. A custom row's template need not be on
/// this machine, so its record is not judged.
std::string why_outdated(const tuning::Record& record) {
  if (lower_case(json::parse_object(record.key).value("op", "")) == detail::custom::op_name) return {};
  // Of a GPU with no name the architecture is unknown, so only the names of strategy and constants are
  // judged.
  const bool is_named = std::ranges::count(Target::names(), record.gpu) > 0;
  const Target target = Target::named(is_named ? record.gpu : "h100");
  const Problem problem = Problem::from_json(record.key);
  const detail::NamedChoice named = detail::named_choice(detail::Access::op(problem), target, record.winner);
  return is_named || named.is_unknown ? named.rejection : "";
}

void check_file(const std::string& path, CheckedRecords& checked) {
  const auto count = [&](const tuning::Record& record) {
    detail::read_record_problem(record.key);
    if (const std::string fault = fault_in_measurement(record); !fault.empty()) {
      tell("{}: {}", escape_controls(record.place), fault);
      checked.damaged.push_back(record.place);
    } else if (const std::string why = why_outdated(record); !why.empty()) {
      tell("warning: {}: this tuning record is outdated: {}. Tune its problem again.",
           escape_controls(record.place), why);
      checked.outdated.push_back(record.place);
    } else {
      ++checked.sound;
    }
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
        ++checked.unread_files;
      }
    }
  }
  return checked;
}

cache::ReplacementCheck nothing_is_lost(const std::vector<Folder>& folders, const std::string& bundle) {
  std::vector<std::string> roots(folders.size());
  std::ranges::transform(folders, roots.begin(), &Folder::root);
  return [cache = join(roots), bundle](const cache::BundleContents& old, const cache::BundleContents& fresh) {
    const auto refuse = [](const std::string& loss) {
      fail(ErrorKind::cache,
           "{}. Check KSTAMP_CACHE_DIR and --cache-dir. If they are right, `kstamp cache import` the bundle "
           "first, or delete it.",
           loss);
    };
    const auto is_empty = [](const cache::BundleContents& contents) {
      return contents.entries == 0 && split(contents.records, '\n').empty();
    };
    if (is_empty(old)) return;
    if (is_empty(fresh))
      refuse(text("there is nothing to export in {}, and what {} holds would be lost", cache, bundle));

    const std::map<std::string, i64> kept = latest_times(fresh.records);
    const auto lost = std::ranges::count_if(latest_times(old.records), [&](const auto& latest) {
      const auto found = kept.find(latest.first);
      return found == kept.end() || found->second < latest.second;
    });
    if (lost > 0) {
      refuse(text(
          "{} holds {} tuning records that are not in {}, or are newer than those, and they would be lost",
          bundle, lost, cache));
    }
    if (old.entries > 0 && fresh.entries == 0)
      refuse(text("there is no kernel to export in {}, and the {} in {} would be lost", cache, old.entries,
                  bundle));
  };
}

}  // namespace kstamp::cli
