#include "tune/trial_log.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "cache/file.hpp"
#include "cache/layers.hpp"
#include "cache/line_log.hpp"
#include "jit/kernel_store.hpp"
#include "plan/setting.hpp"

namespace kstamp::tuning {
namespace {

/// It holds the format's version.
constexpr std::string_view ending = ".trials-v1";
constexpr std::time_t stale_seconds = std::time_t{7} * 24 * 3600;

std::string folder_of(const jit::KernelStore& store) {
  const std::optional<cache::Folder>& cache = store.layers().writable;
  return cache ? cache->root() + "/sweeps" : "";
}

/// It changes with the templates, so an edit between two runs is timed afresh.
std::string identity_of(const Candidate& candidate) {
  std::string words = candidate.setting.strategy + to_json(candidate.setting.values);
  for (const jit::KernelSpec& kernel : candidate.kernels)
    words += kernel.source->digest.hex() + describe(kernel);
  return digest(words).hex();
}

TrialResult read_trial(const json::Value& line) {
  const auto outcome = outcome_named(json::member(line, "outcome", "string").get<std::string>());
  if (!outcome) fail(ErrorKind::bad_file, "the outcome is unknown");
  TrialResult trial{*outcome, json::member(line, "microseconds", "number").get<double>(),
                    json::member(line, "message", "string").get<std::string>(),
                    static_cast<int>(json::whole(json::member(line, "spill_bytes", "number")).value_or(0))};
  if (line.contains("final_microseconds"))
    trial.final_microseconds = json::member(line, "final_microseconds", "number").get<double>();
  return trial;
}

}  // namespace

TrialLog::TrialLog(jit::KernelStore& store, const Task& task, const std::string& conditions) : store_(store) {
  const std::string folder = folder_of(store);
  if (folder.empty()) return;
  path_ = text("{}/{}{}", folder, digest(conditions + task.key + task.kind + digest(task.job).hex()).hex(),
               ending);
  const cache::File file(path_, O_RDONLY);
  const std::string contents = file.read(0, file.size().value_or(0));
  for (const std::string_view words : split(contents, '\n')) {
    try {
      const json::Value line = json::parse_object(words);
      earlier_.insert_or_assign(json::member(line, "candidate", "string").get<std::string>(),
                                read_trial(line));
    } catch (const Error&) {
      // A line that a crash cut short. Its candidate runs again.
    }
  }
}

std::optional<TrialResult> TrialLog::find(const Candidate& candidate) const {
  if (earlier_.empty()) return std::nullopt;
  const auto found = earlier_.find(identity_of(candidate));
  return found == earlier_.end() ? std::nullopt : std::optional(found->second);
}

void TrialLog::add(const Candidate& candidate, const TrialResult& trial) const {
  json::Object line;
  line.string("candidate", identity_of(candidate));
  write_setting(line, candidate.setting).string("outcome", to_string(trial.outcome));
  line.number("microseconds", trial.microseconds).integer("spill_bytes", trial.spill_bytes);
  if (trial.final_microseconds) line.number("final_microseconds", *trial.final_microseconds);
  try {
    store_.layers().require_writable();
    cache::make_folders(folder_of(store_));
    cache::append_line_once(path_, line.string("message", trial.message).text());
  } catch (const Error& error) {
    store_.warn_once("trial log",
                     text("this sweep cannot be resumed if it is interrupted: {}.", error.what()));
  }
}

void TrialLog::remove_stale(const jit::KernelStore& store) {
  const std::string folder = folder_of(store);
  for (const std::string& name : cache::list_folder(folder)) {
    const std::string path = text("{}/{}", folder, name);
    struct stat status {};
    if (name.ends_with(ending) && lstat(path.c_str(), &status) == 0 &&
        std::time(nullptr) - status.st_mtime > stale_seconds) {
      unlink(path.c_str());
    }
  }
}

}  // namespace kstamp::tuning
