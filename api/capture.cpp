#include "api/capture.hpp"

#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "api/workload/row.hpp"
#include "cache/layers.hpp"
#include "cache/line_log.hpp"
#include "plan/recorded.hpp"

namespace kstamp::detail {
namespace {

/// The problem with the members of `object` in place of its own.
Problem with_fields(const Problem& problem, const json::Object& object) {
  json::Value row = json::parse_object(problem.to_json());
  row.update(json::parse_object(object.text()));
  return read_problem(row);
}

/// A row has no place for a preference, so it pins as much of the choice as it takes to get the same kernels.
Problem with_preference_pinned(const Problem& problem, const RuntimeState& runtime,
                               const Preference& preference) {
  const Choice wanted = best_choice(runtime, problem, preference);
  const auto leads_there = [&](const Problem& row) {
    const Choice choice = best_choice(runtime, row, {});
    return choice.strategy == wanted.strategy && choice.tile == wanted.tile;
  };
  const bool is_plain = preference.strategy.empty() && !preference.max_workspace && !preference.deterministic;
  if (is_plain || wanted.recipe.launches.empty()) return problem;
  if (preference.strategy.empty() && leads_there(problem)) return problem;

  json::Object pins;
  pins.string("strategy", wanted.strategy);
  if (Problem forced = with_fields(problem, pins); leads_there(forced)) return forced;
  json::Object tile;
  for (const auto& [name, value] : wanted.tile) {
    if (value > 0) tile.integer(name, value);
  }
  return with_fields(problem, pins.raw("tile", tile.text()));
}

/// A relative path keeps the meaning that it first had, even if the process changes its working directory.
std::string capture_path() {
  static std::mutex mutex;
  static auto& paths = *new std::map<std::string, std::string>;
  const std::string named = cache::environment("KSTAMP_CAPTURE");
  const std::lock_guard lock(mutex);
  std::string& path = paths[named];
  if (path.empty()) path = cache::absolute(named);
  return path;
}

}  // namespace

bool is_capturing() { return !cache::environment("KSTAMP_CAPTURE").empty(); }

void capture(const RuntimeState& runtime, const Problem& problem, const Preference& preference) {
  if (!is_capturing()) return;
  std::string row;
  try {
    row = with_preference_pinned(problem, runtime, preference).to_json();
  } catch (const Error&) {
    return;  // `select` is about to say the same.
  }
  capture_row(runtime, row);
}

void capture_row(const RuntimeState& runtime, const std::string& row) {
  const std::string path = capture_path();
  try {
    cache::append_line_once(path, row);
  } catch (const Error& error) {
    runtime.store->warn_once("capture to " + path,
                             text("KSTAMP_CAPTURE will lack problems: {}.", error.what()));
  }
}

}  // namespace kstamp::detail
