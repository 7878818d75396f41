#include "cli/tune_results.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/printable.hpp"
#include "cli/rows.hpp"
#include "plan/setting.hpp"

namespace kstamp::cli {
namespace {

/// Later releases may add keys; they raise this only if one changes its meaning.
constexpr i64 results_version = 1;
constexpr const char* null = "null";

std::string time_or(const Trial* trial, std::string_view otherwise, int decimals) {
  return trial != nullptr && is_right(*trial) ? text("{:.{}f}", trial->microseconds, decimals)
                                              : std::string(otherwise);
}

std::string figure_or(double microseconds, std::string_view otherwise) {
  return microseconds > 0 && std::isfinite(microseconds) ? text("{:.3f}", microseconds)
                                                         : std::string(otherwise);
}

std::string trial_json(const Trial& trial) {
  json::Object object;
  return tuning::write_setting(object, {trial.strategy, trial.tile})
      .string("outcome", to_string(trial.outcome))
      .raw("microseconds", time_or(&trial, null, 3))
      .raw("estimated_microseconds", figure_or(trial.estimated_microseconds, null))
      .integer("spill_bytes", trial.spill_bytes)
      .flag("finalist", trial.finalist)
      .flag("resumed", trial.resumed)
      .raw("message", trial.message.empty() ? null : json::quoted(trial.message))
      .integer("order", trial.order)
      .raw("ended_at", figure_or(trial.ended_at, null))
      .text();
}

std::string row_json(const WorkloadRow& row, const TuneResult& result) {
  std::vector<std::string> trials(result.trials.size());
  std::transform(result.trials.begin(), result.trials.end(), trials.begin(), trial_json);
  const Trial* best = best_of(result);
  return json::Object()
      .string("name", name_of(row))
      .string("file", row.file)
      .integer("line", row.line)
      .integer("count", row.count)
      .raw("problem", row.problem.to_json())
      .flag("complete", result.complete)
      .raw("error", result.error ? json::quoted(result.error->what()) : null)
      .raw("strategy", best != nullptr ? json::quoted(best->strategy) : null)
      .raw("tile", best != nullptr ? tuning::to_json(best->tile) : null)
      .raw("microseconds", time_or(best, null, 3))
      .raw("default_microseconds", time_or(default_of(result), null, 3))
      .raw("floor_microseconds", figure_or(result.floor_microseconds, null))
      .integer("candidates", result.candidates)
      .raw("trials", json::list(trials))
      .text();
}

/// A spreadsheet would run a cell that starts like a formula, even in quotes; an apostrophe keeps it text.
std::string csv_text(std::string_view words) {
  const std::size_t first = words.find_first_not_of(' ');
  const bool is_formula = first != std::string_view::npos && words.find_first_of("=+-@\t\r\n") == first;
  std::string cell = is_formula ? "\"'" : "\"";
  for (const char c : words) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

std::string csv_value(const TuneValues& tile, const std::string& name) {
  const auto found = tile.find(name);
  if (found == tile.end()) return {};
  const auto* type = std::get_if<std::string>(&found->second);
  return type != nullptr ? csv_text(*type) : tuning::to_json(found->second);
}

}  // namespace

const Trial* default_of(const TuneResult& result) {
  return !result.trials.empty() && is_right(result.trials[0]) ? result.trials.data() : nullptr;
}

const Trial* best_of(const TuneResult& result) {
  return result.best ? &result.trials[*result.best] : nullptr;
}

std::string kernel_of(const Trial& trial) {
  return escape_controls(trial.strategy + (trial.strategy.empty() ? "" : " ") + tuning::to_words(trial.tile));
}

std::string what_was_not_reached(const TuneResults& results) {
  std::size_t cut = 0;
  std::size_t not_begun = 0;
  std::size_t untried = 0;
  for (const auto& [row, result] : results.rows) {
    if (result.complete || result.error) continue;
    ++(result.trials.empty() ? not_begun : cut);
    untried += result.candidates - result.trials.size();
  }
  if (cut + not_begun == 0) return {};
  return text(
      "Of {} problems, {} were cut short and {} not begun, which leaves {} of their candidates untried.",
      results.rows.size(), cut, not_begun, untried);
}

std::string progress_remark(const TuneProgress& progress, const std::vector<WorkloadRow>& rows) {
  std::string remark = text("{} trials", progress.trials);
  if (progress.problems_cut_short > 0) remark += text(", {} cut short", progress.problems_cut_short);
  if (progress.problems_not_begun > 0) remark += text(", {} not begun", progress.problems_not_begun);
  if (progress.best_trial == 0) return remark;
  return text("{}; best {:.1f} us at trial {} of {} for {}", remark, progress.best_microseconds,
              progress.best_trial, progress.problem_trials, label_of(rows.at(progress.problem)));
}

std::string verdict_of(const TuneResult& result) {
  if (const Trial* best = best_of(result)) return kernel_of(*best) + (result.complete ? "" : " (so far)");
  return result.error ? "FAILED" : result.complete ? "nothing to run" : "not tuned yet";
}

std::optional<double> mean_gain(const TuneResults& results) {
  double sum = 0;
  int count = 0;
  for (const auto& [row, result] : results.rows) {
    if (default_of(result) == nullptr || best_of(result) == nullptr) continue;
    sum += std::log(default_of(result)->microseconds / best_of(result)->microseconds);
    ++count;
  }
  return count > 0 ? std::optional(std::exp(sum / count)) : std::nullopt;
}

std::string as_table(const TuneResults& results) {
  std::size_t width = std::string_view("geometric mean").size();
  for (const TunedRow& tuned : results.rows) width = std::max(width, label_of(tuned.row).size());
  const auto line = [&](const auto&... cells) {
    return text("{1:<{0}}  {2:>12}  {3:>9}  {4:>6}  {5:>8}  {6}", width, cells...);
  };
  std::vector<std::string> lines{
      line("name", "default (us)", "best (us)", "gain", "tried", "strategy and tile")};
  for (const auto& [row, result] : results.rows) {
    const Trial* first = default_of(result);
    const Trial* best = best_of(result);
    const bool has_both = first != nullptr && best != nullptr;
    lines.push_back(line(label_of(row), time_or(first, "-", 1), time_or(best, "-", 1),
                         has_both ? text("{:.2f}x", first->microseconds / best->microseconds) : "-",
                         text("{}/{}", result.trials.size(), result.candidates), verdict_of(result)));
  }
  if (const std::optional<double> gain = mean_gain(results))
    lines.push_back(text("{:<{}}  {:>30.2f}x", "geometric mean", width, *gain));
  return join(lines, "\n");
}

std::string as_json(const TuneResults& results) {
  std::vector<std::string> rows;
  std::size_t failed = 0;
  for (const auto& [row, result] : results.rows) {
    rows.push_back(row_json(row, result));
    failed += result.error ? 1 : 0;
  }
  return json::Object()
      .integer("version", results_version)
      .string("gpu", results.target.name)
      .string("model", results.target.model())
      .raw("seconds", text("{:.2f}", results.seconds))
      .integer("problems", rows.size())
      .integer("failed", failed)
      .raw("rows", json::list(rows))
      .text();
}

std::string as_csv(const TuneResults& results) {
  std::set<std::string> constants;
  for (const TunedRow& tuned : results.rows) {
    for (const Trial& trial : tuned.result.trials) {
      for (const auto& constant : trial.tile) constants.insert(constant.first);
    }
  }
  std::string csv =
      "name,file,line,gpu,strategy,outcome,microseconds,estimated_microseconds,spill_bytes,default,best,"
      "finalist,"
      "resumed,message";
  for (const std::string& name : constants) csv += ',' + (name.starts_with('-') ? csv_text(name) : name);
  for (const auto& [row, result] : results.rows) {
    for (const Trial& trial : result.trials) {
      csv += text("\n{},{},{},{},{},{},{},{},{},{},{},{},{},{}", csv_text(name_of(row)), csv_text(row.file),
                  row.line, csv_text(results.target.name), csv_text(trial.strategy), to_string(trial.outcome),
                  time_or(&trial, "", 3), figure_or(trial.estimated_microseconds, ""), trial.spill_bytes,
                  &trial == result.trials.data(), &trial == best_of(result), trial.finalist, trial.resumed,
                  csv_text(trial.message));
      for (const std::string& name : constants) csv += ',' + csv_value(trial.tile, name);
    }
  }
  return csv;
}

}  // namespace kstamp::cli
