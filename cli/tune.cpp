#include "cli/tune.hpp"

#include <algorithm>
#include <charconv>
#include <chrono>

#include "api/network/workload.hpp"
#include "cache/file.hpp"
#include "cache/layers.hpp"
#include "cache/records.hpp"
#include "cli/gentle_stop.hpp"
#include "cli/options.hpp"
#include "cli/progress.hpp"
#include "cli/rows.hpp"
#include "cli/tune_results.hpp"
#include "jit/paths.hpp"
#include "plan/access.hpp"
#include "tune/child_process.hpp"

namespace kstamp::cli {
namespace {

void add_sweep(TuneOptions& options, std::string_view words) {
  const auto refuse = [&] {
    fail(ErrorKind::invalid_problem, "--sweep is {:?}, but must be like BLOCK_N=32,64,128.", words);
  };
  const std::size_t equals = words.find('=');
  if (equals == 0 || equals == std::string_view::npos) refuse();
  std::vector<std::int64_t>& values = options.sweep[std::string(words.substr(0, equals))];
  for (const std::string_view digits : split(words.substr(equals + 1), ',')) {
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), values.emplace_back());
    if (error != std::errc() || end != digits.end()) refuse();
  }
  if (values.empty()) refuse();
}

double parse_limit(std::string_view option, const std::string& words) {
  const bool is_bare = words.find_first_not_of("0123456789.") == std::string::npos;
  const double seconds = parse_seconds(option, is_bare ? words + 's' : words);
  if (seconds == 0) fail(ErrorKind::invalid_problem, "{} is {:?}, but must be above 0.", option, words);
  return seconds;
}

TuneOptions options_of(const TuneCommand& command) {
  TuneOptions options = command.tuning;
  if (!command.budget.empty()) options.budget_seconds = parse_limit("--budget", command.budget);
  if (!command.timeout.empty()) options.timeout_seconds = parse_limit("--timeout", command.timeout);
  for (const std::string& sweep : command.sweeps) add_sweep(options, sweep);
  if (options.command.empty()) options.command = {tuning::own_program()};
  if (!options.output.empty()) tuning::check_records_output(options.output);
  return options;
}

/// Rows with the same problem go to the same shard, which tunes it once.
std::vector<WorkloadRow> shard_of(const TuneCommand& command, std::vector<WorkloadRow> rows) {
  const Shard shard = parse_shard(command.shard);
  std::map<std::string, std::size_t> numbers;
  std::vector<WorkloadRow> mine;
  for (WorkloadRow& row : rows) {
    const std::size_t number = numbers.try_emplace(row.problem.to_json(), numbers.size()).first->second;
    if (number % shard.count == shard.index) mine.push_back(std::move(row));
  }
  return mine;
}

/// One spelling of a path, whose file need not exist yet.
std::string identity_of(const std::string& path) {
  if (std::string real = jit::real_path(path); !real.empty()) return real;
  const std::string folder = jit::folder_of(path);
  return jit::real_path(folder + '.') + '/' + path.substr(folder.size());
}

/// Before the sweep, so that a slip costs neither its time nor another file.
void check_report_path(const TuneCommand& command) {
  try {
    const std::string path = cache::regular_file_behind(command.report);
    const cache::AtomicFile never_committed(path);
    if (cache::holds_records(path)) fail(ErrorKind::bad_file, "it would overwrite tuning records");
    for (const auto& others : {command.files, command.records, {command.tuning.output}}) {
      for (const std::string& other : others) {
        if (identity_of(other) == identity_of(path))
          fail(ErrorKind::bad_file, "it would overwrite {}", other);
      }
    }
  } catch (const Error& error) {
    fail(ErrorKind::bad_file, "the report cannot go to {}: {}.", command.report, error.what());
  }
}

/// Before the sweep, whose time would be wasted.
void check_cache_keeps_records(const TuneCommand& command) {
  const cache::Layers layers = cache::Layers::locate(command.cache_dir, std::nullopt, std::nullopt);
  try {
    const cache::Folder& folder = layers.require_writable();
    cache::make_folders(folder.tuning_path());
    cache::AtomicFile(folder.records_path("probe")).append("\n");  // Never committed.
  } catch (const Error& error) {
    fail(
        ErrorKind::cache,
        "the tuning records could be stored nowhere: {}. Name a file for them with -o, or another cache with "
        "--cache-dir.",
        error.what());
  }
}

Exit tell_unsaved(const Runtime& runtime) {
  const std::size_t unsaved = detail::Access::state(runtime).records->unsaved();
  if (unsaved == 0) return Exit::done;
  tell(
      "{} tuning records could be stored nowhere. Save the lines above in a .records file, or tune again "
      "with -o FILE.",
      unsaved);
  return Exit::failed;
}

Exit tell_troubles(const TuneResults& results, bool was_stopped) {
  Exit exit = Exit::done;
  std::size_t complete = 0;
  std::size_t trials = 0;
  std::size_t candidates = 0;
  for (const auto& [row, result] : results.rows) {
    for (const Trial& trial : result.trials) {
      if (is_right(trial)) continue;
      tell("{}: {}: {}: {}", place_of(row), kernel_of(trial), to_string(trial.outcome), trial.message);
    }
    if (result.error) exit = std::max(exit, tell_failure(row, *result.error));
    complete += result.complete && !result.error ? 1 : 0;
    trials += result.trials.size();
    candidates += result.candidates;
  }
  tell("{}: tuned {} of {} problems in {:.1f} s, trying {} of {} candidates.", results.target.name, complete,
       results.rows.size(), results.seconds, trials, candidates);
  if (const std::string left = what_was_not_reached(results); !left.empty())
    tell("{} {} The same command goes on from here.", was_stopped ? "Interrupted." : "The budget ran out.",
         left);
  return exit;
}

}  // namespace

Exit tune(const TuneCommand& command, const std::function<std::vector<Target>()>& find_gpus) {
  const auto start = std::chrono::steady_clock::now();
  TuneOptions options = options_of(command);
  std::vector<WorkloadRow> all = read_rows(command.files, command.model);
  // What only prepares a network's weights runs once, so its speed is of no account.
  std::erase_if(all, [](const WorkloadRow& row) { return row.count == 0 && detail::is_onnx_path(row.file); });
  merge_unlaunched_rows(all);
  const std::vector<WorkloadRow> rows = shard_of(command, std::move(all));
  if (!command.report.empty()) check_report_path(command);
  if (options.output.empty()) check_cache_keeps_records(command);
  std::vector<Problem> problems;
  problems.reserve(rows.size());
  for (const WorkloadRow& row : rows) problems.push_back(row.problem);
  const std::vector<Target> gpus = find_gpus();
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    if (gpus[i].model() == gpus[0].model()) options.gpus.push_back(static_cast<int>(i));
  }
  const Runtime runtime(
      {.target = gpus.at(0), .cache_dir = command.cache_dir, .records = records_of(command.records)});

  const GentleStop stop;
  std::optional<ProgressBar> bar;
  options.progress = [&](const TuneProgress& progress) {
    if (!bar) bar.emplace(progress.problems);
    bar->show(progress.problems_done, progress_remark(progress, rows));
    return !GentleStop::is_asked();
  };
  std::vector<TuneResult> tuned = kstamp::tune(runtime, problems, options);
  bar.reset();

  TuneResults results{runtime.target(),
                      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
  for (std::size_t i = 0; i < rows.size(); ++i) results.rows.push_back({rows[i], std::move(tuned[i])});
  print_line(command.json ? as_json(results) : command.csv ? as_csv(results) : as_table(results));
  if (!command.report.empty()) {
    cache::AtomicFile page(cache::regular_file_behind(command.report));
    page.append(as_html(results));
    page.commit();
  }
  return std::max(tell_troubles(results, GentleStop::is_asked()), tell_unsaved(runtime));
}

}  // namespace kstamp::cli
