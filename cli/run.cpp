#include "cli/run.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "base/printable.hpp"
#include "cli/rows.hpp"
#include "cli/run_custom.hpp"
#include "cli/run_network.hpp"
#include "kstamp/custom.hpp"
#include "kstamp/trial.hpp"
#include "ops/custom/row.hpp"
#include "plan/setting.hpp"

namespace kstamp::cli {
namespace {

/// How far a row got.
struct Outcome {
  std::optional<tuning::Setting> kernel{};
  ChosenBy chosen_by = ChosenBy::cost_model;
  bool is_checked = false;
  std::optional<double> worst_error{};
  std::optional<Timing> timing{};
  std::string failure{};
  Exit exit = Exit::done;
};

Outcome try_row(const Planned& planned, const RunOptions& options) {
  if (planned.error) return {.failure = planned.error->what(), .exit = exit_for(*planned.error)};
  const Plan& plan = planned.plan.value();
  const Sku& sku = plan.sku();
  Outcome outcome{tuning::Setting{sku.strategy, {sku.tile.begin(), sku.tile.end()}}, plan.chosen_by(),
                  !options.no_check};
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

Outcome try_custom_row(CustomRunner& runner, const WorkloadRow& row, const Planned& planned,
                       const RunOptions& options) {
  if (planned.error) return try_row(planned, options);
  const Plan& plan = planned.plan.value();
  Outcome outcome{tuning::Setting{.values = detail::custom::constants_of(plan.problem()).values()},
                  plan.chosen_by(), !options.no_check};
  try {
    const double microseconds =
        runner.run(row.problem, outcome.kernel->values, !options.no_check, !options.check_only);
    if (!options.check_only) outcome.timing = Timing{microseconds};
    if (outcome.is_checked && is_its_own_reference(row.problem, outcome.kernel->values)) {
      tell("{}: warning: this kernel is the row's reference, so nothing shows that it is right.",
           place_of(row));
      outcome.is_checked = false;
    }
  } catch (const Error& error) {
    outcome.failure = error.what();
    outcome.exit = exit_for(error);
  }
  return outcome;
}

void print_columns(std::string_view name, std::size_t name_width, std::string_view verdict,
                   std::string_view figures, std::string_view kernel) {
  print("{:<{}}  {:<6}  {:>29}  {}", name, name_width, verdict, figures, kernel);
}

void print_row(const WorkloadRow& row, std::size_t name_width, const Outcome& outcome) {
  std::string figures;
  if (const auto& timing = outcome.timing; timing && timing->bytes == 0 && timing->microseconds > 0) {
    figures = text("{:>10.1f} {:>9} {:>8}", timing->microseconds, "-", "-");
  } else if (timing && timing->microseconds > 0) {
    figures =
        text("{:>10.1f} {:>9.1f} {:>8.0f}", timing->microseconds,
             timing->operations / timing->microseconds / 1e6, timing->bytes / timing->microseconds / 1e3);
  }
  const char* verdict = outcome.exit != Exit::done ? "FAILED" : outcome.is_checked ? "ok" : "-";
  const tuning::Setting kernel = outcome.kernel.value_or(tuning::Setting());
  print_columns(label_of(row), name_width, verdict, figures,
                kernel.strategy + (kernel.strategy.empty() ? "" : " ") +
                    escape_controls(tuning::to_words(kernel.values)));
}

/// Every row has every key; what was not reached is null.
std::string row_json(const WorkloadRow& row, const Outcome& outcome) {
  const std::string null = "null";
  const auto& timing = outcome.timing;
  const bool knows_work = timing && row.problem.op() != detail::custom::op_name;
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
      .raw("operations", knows_work ? json::number(timing->operations) : null)
      .raw("bytes", knows_work ? json::number(timing->bytes) : null)
      .raw("strategy", outcome.kernel ? json::quoted(outcome.kernel->strategy) : null)
      .raw("tile", outcome.kernel ? tuning::to_json(outcome.kernel->values) : null)
      .raw("chosen_by", outcome.kernel ? json::quoted(to_string(outcome.chosen_by)) : null)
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

  CustomRunner runner(runtime, options.worker);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Outcome outcome = rows[i].problem.op() == detail::custom::op_name
                                ? try_custom_row(runner, rows[i], planned[i], options)
                                : try_row(planned[i], options);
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
  merge_unlaunched_rows(rows);
  RunTally tally;
  const std::size_t problems = rows.size() + networks.size();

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
