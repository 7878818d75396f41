#include "cli/run.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "cli/rows.hpp"
#include "cli/run_network.hpp"
#include "kstamp/trial.hpp"

namespace kstamp::cli {
namespace {

/// How far a row got.
struct Outcome {
  std::optional<Sku> sku{};
  ChosenBy chosen_by = ChosenBy::cost_model;
  std::optional<double> worst_error{};
  std::optional<Timing> timing{};
  std::string failure{};
  Exit exit = Exit::done;
};

Outcome try_row(const Planned& planned, const RunOptions& options) {
  if (planned.error) return {.failure = planned.error->what(), .exit = exit_for(*planned.error)};
  const Plan& plan = planned.plan.value();
  Outcome outcome{.sku = plan.sku(), .chosen_by = plan.chosen_by()};
  try {
    const CheckResult checked = options.no_check ? CheckResult{.passed = true} : check(plan);
    if (!options.no_check) outcome.worst_error = checked.worst_error;
    if (!checked) {
      outcome.failure = "wrong result: " + checked.message;
      outcome.exit = Exit::failed;
    } else if (!options.check_only) {
      outcome.timing = measure(plan);
    }
  } catch (const Error& error) {
    outcome.failure = error.what();
    outcome.exit = Exit::failed;
  }
  return outcome;
}

void print_columns(std::string_view name, std::size_t name_width, std::string_view verdict,
                   std::string_view figures, std::string_view kernel) {
  print("{:<{}}  {:<6}  {:>29}  {}", name, name_width, verdict, figures, kernel);
}

void print_row(const WorkloadRow& row, std::size_t name_width, const Outcome& outcome) {
  std::string figures;
  if (const auto& timing = outcome.timing; timing && timing->microseconds > 0) {
    figures =
        text("{:>10.1f} {:>9.1f} {:>8.0f}", timing->microseconds,
             timing->operations / timing->microseconds / 1e6, timing->bytes / timing->microseconds / 1e3);
  }
  const char* verdict = outcome.exit != Exit::done ? "FAILED" : outcome.worst_error ? "ok" : "-";
  print_columns(label_of(row), name_width, verdict, figures,
                outcome.sku ? text("{} {}", outcome.sku->strategy, tile_text(outcome.sku->tile)) : "");
}

/// Every row has every key; what was not reached is null.
std::string row_json(const WorkloadRow& row, const Outcome& outcome) {
  const std::string null = "null";
  const auto& timing = outcome.timing;
  const bool passed = outcome.exit == Exit::done;
  return json::Object()
      .string("name", name_of(row))
      .string("file", row.file)
      .integer("line", row.line)
      .integer("count", row.count)
      .flag("passed", passed)
      .raw("error", passed ? null : json::quoted(outcome.failure))
      .raw("worst_error", outcome.worst_error ? json::number(*outcome.worst_error) : null)
      .raw("microseconds", timing ? json::number(timing->microseconds) : null)
      .raw("operations", timing ? json::number(timing->operations) : null)
      .raw("bytes", timing ? json::number(timing->bytes) : null)
      .raw("strategy", outcome.sku ? json::quoted(outcome.sku->strategy) : null)
      .raw("tile", outcome.sku ? tile_json(outcome.sku->tile) : null)
      .raw("chosen_by", outcome.sku ? json::quoted(to_string(outcome.chosen_by)) : null)
      .raw("problem", row.problem.to_json())
      .text();
}

/// The results so far. A network counts as one problem.
struct RunTally {
  Exit exit = Exit::done;
  std::size_t failed = 0;
  std::vector<std::string> rows{};  ///< As JSON, like `networks`.
  std::vector<std::string> networks{};

  void count(Exit outcome) {
    exit = std::max(exit, outcome);
    failed += outcome == Exit::done ? 0 : 1;
  }
};

void run_rows(const Runtime& runtime, const std::vector<WorkloadRow>& rows, const RunOptions& options,
              RunTally& tally) {
  // All compiling ends before any timing starts, so that the host is quiet.
  const std::vector<Planned> planned =
      plan_rows(runtime, rows, {.strategy = lower_case(options.strategy)}, options.jobs);

  std::size_t name_width = std::string_view("name").size();
  for (const WorkloadRow& row : rows) name_width = std::max(name_width, label_of(row).size());
  if (!options.json) {
    print_columns("name", name_width, "check", text("{:>10} {:>9} {:>8}", "time (us)", "TFLOP/s", "GB/s"),
                  "strategy and tile");
  }

  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Outcome outcome = try_row(planned[i], options);
    if (options.json) {
      tally.rows.push_back(row_json(rows[i], outcome));
    } else {
      print_row(rows[i], name_width, outcome);
    }
    if (outcome.exit != Exit::done) tell("{}: {}", place_of(rows[i]), outcome.failure);
    tally.count(outcome.exit);
  }
}

}  // namespace

Exit run(const RunOptions& options, const std::function<Runtime()>& open_runtime) {
  std::vector<std::string> files = options.files;
  const std::vector<NetworkRun> networks = take_network_runs(files, options);
  std::vector<WorkloadRow> rows = read_rows(files);
  RunTally tally{drop_custom_rows(rows)};
  const std::size_t problems = rows.size() + networks.size();
  if (problems == 0 && tally.exit != Exit::done) return tally.exit;

  const Runtime runtime = open_runtime();
  if (!files.empty()) run_rows(runtime, rows, options, tally);
  for (const NetworkRun& network : networks) {
    const NetworkReport report = run_network(runtime, network, options);
    if (!options.json) print_line(report.table);
    tally.networks.push_back(report.json);
    tally.count(report.exit);
  }

  tell("{}: {} of {} problems {}.", runtime.target().name, problems - tally.failed, problems,
       options.no_check ? "ran" : "passed");
  if (options.json) {
    json::Object report;
    report.string("gpu", runtime.target().name).integer("problems", problems).integer("failed", tally.failed);
    print_line(report.raw("rows", json::list(tally.rows)).raw("networks", json::list(tally.networks)).text());
  }
  return tally.exit;
}

}  // namespace kstamp::cli
