#include "tune/sweep.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <list>

#include "base/text.hpp"
#include "cache/file.hpp"
#include "cache/layers.hpp"
#include "jit/cores.hpp"
#include "tune/compiler_pool.hpp"
#include "tune/problem_sweep.hpp"

namespace kstamp::tuning {
namespace {

/// So many problems are under way at once: while one is timed, the others' batches keep the cores busy.
constexpr std::size_t least_window = 6;
constexpr std::chrono::milliseconds tick{100};

void check_options(const TuneOptions& options) {
  if (options.budget_seconds && !(*options.budget_seconds > 0))
    fail(ErrorKind::invalid_problem, "the budget is {} s, but must be above 0", *options.budget_seconds);
  if (!(options.timeout_seconds > 0))
    fail(ErrorKind::invalid_problem, "the timeout is {} s, but must be above 0", options.timeout_seconds);
  for (const int gpu : options.gpus) {
    if (gpu < 0 || std::ranges::count(options.gpus, gpu) > 1)
      fail(ErrorKind::invalid_problem, "`gpus` has {}, but must list distinct ordinals from 0 up", gpu);
  }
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
        processes_(find_command(options.command)),
        pool_(threads_),
        compilers_{pool_, threads_, processes_.compiler()} {
    for (const int gpu : options.gpus.empty() ? std::vector{context.gpu_ordinal} : options.gpus)
      workers_.emplace_back(context, gpu, options);
  }
  Sweep(const Sweep&) = delete;
  Sweep& operator=(const Sweep&) = delete;
  ~Sweep() { processes_.cancel(); }

  void run(std::vector<TuneResult>& results) {
    TrialLog::remove_stale(context_.store);
    for (begin_more(); !running_.empty() && should_continue(); begin_more()) {
      // Before the trials, for the budget may have run out. After them, so that a winner is stored at once.
      if (advance(results)) continue;
      begin_trials();
      wait();
      collect_trials();
      advance(results);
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
    std::set<int> gpus{};               ///< Those that have its tensors.
    std::map<int, int> failed_opens{};  ///< In a row, by GPU.
    std::string last_fault{};

    /// One failure may pass, as a lack of memory may.
    bool can_use(int gpu) const { return !failed_opens.contains(gpu) || failed_opens.at(gpu) < 2; }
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
    const std::size_t window = std::max(least_window, 2 * workers_.size());
    while (!is_stopped_ && running_.size() < window && !waiting_.empty() && seconds() < budget) {
      const std::size_t task = waiting_.front();
      const auto left = static_cast<double>(waiting_.size() + running_.size());
      const double now = seconds();
      TrialLog log(context_.store, tasks_[task],
                   text("{} {}", context_.target.model(), options_.timeout_seconds));
      logs_.push_back(log.path());
      running_.push_back({task, now + (budget - now) * std::min(1.0, static_cast<double>(window) / left),
                          ProblemSweep(context_, task, tasks_[task], options_, std::move(log), compilers_)});
      waiting_.pop_front();
    }
    if (seconds() >= budget) progress_.problems_not_begun = waiting_.size();
  }

  /// Moves each problem on. True if one has ended.
  bool advance(std::vector<TuneResult>& results) {
    progress_.trials = ended_trials_;
    const auto has_ended = [&](Running& running) {
      ProblemSweep& sweep = running.sweep;
      if (seconds() > running.deadline) sweep.cut_short();
      if (std::ranges::none_of(workers_,
                               [&](const WorkerProcess& each) { return running.can_use(each.gpu()); }))
        sweep.give_up(Error(ErrorKind::unsupported, running.last_fault));
      sweep.advance();
      progress_.trials += sweep.new_trials();
      if (!sweep.is_done()) return false;
      ended_trials_ += sweep.new_trials();
      for (const WorkerProcess& worker : workers_) {
        if (running.gpus.contains(worker.gpu())) to_close_.emplace(worker.gpu(), running.task);
      }
      const TuneResult& result = results[running.task] = sweep.result();
      for (const std::string& key : {tasks_[running.task].key, tasks_[running.task].alias}) {
        if (result.best && !key.empty()) keep(key, result.trials[*result.best]);
      }
      complete_ += result.complete ? 1 : 0;
      progress_.problems_cut_short += result.complete || result.error ? 0 : 1;
      ++progress_.problems_done;
      return true;
    };
    return running_.remove_if(has_ended) > 0;
  }

  void begin_trials() {
    for (WorkerProcess& worker : workers_) {
      if (!worker.is_idle()) continue;
      for (auto task = to_close_.extract(worker.gpu()); task; task = to_close_.extract(worker.gpu()))
        worker.close(task.mapped());
      // Final rounds run back to back. A GPU takes up a problem that others have only if it has nothing else.
      const auto rank = [&](const Running& running) {
        return running.sweep.is_in_finals()                                  ? 0
               : running.gpus.empty() || running.gpus.contains(worker.gpu()) ? 1
                                                                             : 2;
      };
      for (int wanted = 0; wanted <= 2 && worker.is_idle(); ++wanted) {
        for (auto running = running_.begin(); running != running_.end(); ++running) {
          std::optional<TrialRequest> request = rank(*running) == wanted && running->can_use(worker.gpu())
                                                    ? running->sweep.next(worker.gpu())
                                                    : std::nullopt;
          if (!request) continue;
          worker.begin(std::move(*request));
          running->gpus.insert(worker.gpu());
          running_.splice(running_.end(), running_, running);  // The problems take turns.
          break;
        }
      }
    }
  }

  /// Until a worker has news or, where one is idle, a compile may have ended.
  void wait() {
    std::vector<pollfd> busy;
    for (const WorkerProcess& worker : workers_) {
      if (worker.socket() < 0) return;
      if (!worker.is_idle()) busy.push_back({worker.socket(), POLLIN, 0});
    }
    if (busy.empty()) return pool_.wait_for_any(tick);
    poll(busy.data(), busy.size(), busy.size() == workers_.size() ? static_cast<int>(tick.count()) : 2);
  }

  void collect_trials() {
    for (auto worker = workers_.begin(); worker != workers_.end();) {
      std::optional<TrialResult> trial;
      try {
        trial = worker->poll();
      } catch (const Error& error) {
        if (!should_continue()) return;
        if (workers_.size() == 1) throw;
        context_.store.warn_once(text("GPU {}", worker->gpu()),
                                 text("tuning goes on without GPU {}: {}", worker->gpu(), error.what()));
        for (Running& running : running_) running.sweep.forget(worker->gpu());
        worker = workers_.erase(worker);
        continue;
      }
      // A scheduler that ends a job signals the worker too, which is no fault of its candidate.
      if (trial && trial->outcome == Trial::Outcome::faulted && !should_continue()) return;
      if (trial) report(*worker, std::move(*trial));
      ++worker;
    }
  }

  void report(const WorkerProcess& worker, TrialResult trial) {
    Running& running = *std::ranges::find(running_, worker.request().bench, &Running::task);
    int& failures = running.failed_opens[worker.gpu()];
    failures = trial.blames_problem ? failures + 1 : 0;
    if (trial.blames_problem) running.last_fault = trial.problem_fault();
    running.sweep.report(worker.request(), std::move(trial));
    if (!running.can_use(worker.gpu())) running.sweep.forget(worker.gpu());
    running.sweep.describe(progress_);
  }

  void keep(const std::string& key, const Trial& winner) {
    const Record record{.gpu = context_.target.model(),
                        .key = key,
                        .winner = {winner.strategy, winner.tile},
                        .microseconds = winner.microseconds,
                        .date = date_to_supersede(context_.records.exact(key)),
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
  std::size_t ended_trials_ = 0;  ///< Of the problems that have ended.
  std::list<WorkerProcess> workers_;
  /// By GPU. A busy worker may be waiting for a job, and could not tell these from it.
  std::multimap<int, std::size_t> to_close_;
  const std::size_t threads_ = options_.threads == 0 ? jit::usable_cores() : options_.threads;
  CompilerPool processes_;
  jit::ThreadPool pool_;
  const Compilers compilers_;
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
