#include "tune/sweep.hpp"

#include <unistd.h>

#include <algorithm>
#include <list>

#include "base/text.hpp"
#include "cache/file.hpp"
#include "cache/layers.hpp"
#include "jit/cores.hpp"
#include "tune/problem_sweep.hpp"

namespace kstamp::tuning {
namespace {

/// So many problems are under way at once: while one is timed, the others' batches keep the cores busy.
constexpr std::size_t window = 6;
constexpr std::chrono::milliseconds tick{100};

void check_options(const TuneOptions& options) {
  if (options.budget_seconds && !(*options.budget_seconds > 0))
    fail(ErrorKind::invalid_problem, "the budget is {} s, but must be above 0", *options.budget_seconds);
  if (!(options.timeout_seconds > 0))
    fail(ErrorKind::invalid_problem, "the timeout is {} s, but must be above 0", options.timeout_seconds);
  if (!options.output.empty()) check_records_output(options.output);
}

class Sweep {
 public:
  Sweep(const SweepContext& context, std::span<const Task> tasks, std::vector<std::size_t> waiting,
        const TuneOptions& options)
      : context_(context),
        tasks_(tasks),
        options_(options),
        waiting_(waiting.begin(), waiting.end()),
        progress_{.problems = waiting.size()},
        worker_(context, options, [this] { return should_continue(); }),
        pool_(options.threads == 0 ? jit::usable_cores() : options.threads) {}

  void run(std::vector<TuneResult>& results) {
    TrialLog::remove_stale(context_.store);
    for (begin_more(); !running_.empty() && should_continue(); begin_more()) {
      if (!advance(results)) pool_.wait_for_any(tick);
    }
    for (const Running& running : running_) results[running.task] = running.sweep.result();
    should_continue();
    // With its logs gone, the next sweep measures afresh.
    if (complete_ < progress_.problems || !are_all_saved_) return;
    for (const std::string& log : logs_) unlink(log.c_str());
  }

 private:
  struct Running {
    std::size_t task;
    double deadline;
    ProblemSweep sweep;
  };

  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  bool should_continue() {
    is_stopped_ = is_stopped_ || (options_.progress && !options_.progress(progress_));
    return !is_stopped_;
  }

  void begin_more() {
    const double budget = options_.budget_seconds.value_or(std::numeric_limits<double>::infinity());
    while (!is_stopped_ && running_.size() < window && !waiting_.empty() && seconds() < budget) {
      const std::size_t task = waiting_.front();
      const auto left = static_cast<double>(waiting_.size() + running_.size());
      const double now = seconds();
      TrialLog log(context_.store, tasks_[task],
                   text("{} {}", context_.target.model(), options_.timeout_seconds));
      logs_.push_back(log.path());
      running_.push_back(
          {task, now + (budget - now) * std::min(1.0, window / left),
           ProblemSweep(context_, task, tasks_[task], options_, std::move(log), pool_, worker_)});
      waiting_.pop_front();
    }
  }

  /// Gives each problem one turn. False if all wait for the compiler.
  bool advance(std::vector<TuneResult>& results) {
    bool has_moved = false;
    for (auto running = running_.begin(); running != running_.end() && !is_stopped_;) {
      ProblemSweep& sweep = running->sweep;
      if (seconds() > running->deadline) sweep.cut_short();
      if (sweep.is_searching()) {
        const bool has_run = sweep.step();
        progress_.trials += has_run ? 1 : 0;
        has_moved = has_moved || has_run;
        ++running;
        continue;
      }
      sweep.time_finalists();
      worker_.close(running->task);
      const TuneResult& result = results[running->task] = sweep.result();
      if (result.best) keep(tasks_[running->task], result.trials[*result.best]);
      complete_ += result.complete ? 1 : 0;
      progress_.problems_done += is_stopped_ ? 0 : 1;
      running = running_.erase(running);
      has_moved = true;
    }
    return has_moved;
  }

  void keep(const Task& task, const Trial& winner) {
    const Record record{.gpu = context_.target.model(),
                        .key = task.key,
                        .winner = {winner.strategy, winner.tile},
                        .microseconds = winner.microseconds,
                        .date = date_to_supersede(context_.records.exact(task.key)),
                        .place = "this process"};
    const bool is_cached = save_in_cache(record);
    std::optional<Error> output_error;
    try {
      if (!options_.output.empty()) save_record(cache::regular_file_behind(options_.output), record);
    } catch (const Error& error) {
      output_error = error;
    }
    const bool is_saved = is_cached || (!options_.output.empty() && !output_error);
    context_.records.add(record, is_saved);
    if (!is_saved) {
      const std::string line = line_of(record);
      context_.store.warn_once(
          line, "a tuning record is in no file. To keep it, add this line to a .records file:\n" + line);
    }
    if (output_error) throw Error(*output_error);
    are_all_saved_ = are_all_saved_ && is_saved;
  }

  bool save_in_cache(const Record& record) const {
    try {
      const cache::Folder& folder = context_.store.layers().require_writable();
      cache::make_folders(folder.tuning_path());
      save_record(folder.records_path(record.gpu), record);
      return true;
    } catch (const Error& error) {
      context_.store.warn_once("storing records",
                               text("the cache cannot keep tuning records: {}.{}", error.what(),
                                    options_.output.empty() ? " Name an output file to keep them." : ""));
      return false;
    }
  }

  const SweepContext& context_;
  const std::span<const Task> tasks_;
  const TuneOptions& options_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::deque<std::size_t> waiting_;
  TuneProgress progress_;
  std::size_t complete_ = 0;
  bool is_stopped_ = false;
  bool are_all_saved_ = true;
  std::vector<std::string> logs_;
  WorkerProcess worker_;
  jit::ThreadPool pool_;
  std::list<Running> running_;
};

}  // namespace

std::vector<TuneResult> sweep(const SweepContext& context, std::span<const Task> tasks,
                              const TuneOptions& options) {
  check_options(options);
  std::vector<TuneResult> results(tasks.size());
  std::map<std::string, std::size_t> first_with_key;
  std::vector<std::size_t> distinct;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    results[i].candidates = most_promising(tasks[i], options.top).size();
    results[i].complete = tasks[i].candidates.empty();
    if (!results[i].complete && first_with_key.emplace(canonical_key(tasks[i].key), i).second)
      distinct.push_back(i);
  }
  if (distinct.empty()) return results;
  Sweep(context, tasks, std::move(distinct), options).run(results);
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    if (!tasks[i].candidates.empty()) results[i] = results[first_with_key.at(canonical_key(tasks[i].key))];
  }
  return results;
}

}  // namespace kstamp::tuning
