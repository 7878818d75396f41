#include "plan/capture.hpp"

#include <map>
#include <mutex>

#include "cache/layers.hpp"
#include "cache/line_log.hpp"
#include "plan/select.hpp"

namespace kstamp::detail {
namespace {

/// A row has no place for a preference, so it pins as much of the choice as it takes to get the same kernels.
Pins pins_for(const RuntimeState& runtime, const Op& op, const Preference& preference) {
  const Choice wanted = best_choice(runtime, op, {op, preference});
  const bool is_plain = preference.strategy.empty() && !preference.max_workspace && !preference.deterministic;
  if (is_plain || wanted.recipe.launches.empty()) return op.pins();

  Demands row(op, {});
  const auto leads_there = [&] {
    const Choice choice = best_choice(runtime, op, row);
    return choice.strategy == wanted.strategy && choice.tile == wanted.tile;
  };
  if (preference.strategy.empty() && leads_there()) return row.pins;
  row.pins.strategy = wanted.strategy;
  if (leads_there()) return row.pins;
  row.pins.tile = wanted.tile;
  std::erase_if(row.pins.tile, [](const auto& constant) { return constant.second <= 0; });
  return row.pins;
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
    const Op& op = Access::op(problem);
    row = op.row(pins_for(runtime, op, preference));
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
