#include "tune/problem_sweep.hpp"

#include <algorithm>
#include <chrono>

#include "base/text.hpp"

namespace kstamp::tuning {
namespace {

using Outcome = Trial::Outcome;

// A clear loser takes this much longer than the best. The margin is for a glance's overhead of launching.
constexpr double loser_factor = 1.5;
constexpr double loser_margin_microseconds = 10;

constexpr double finalist_factor = 1.08;
constexpr std::size_t most_finalists = 4;  // Besides the baselines.
constexpr std::size_t final_rounds = 3;

bool contains(const std::vector<std::size_t>& list, std::size_t item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

/// The compiler's log; empty if it compiled, or may yet. Other trouble, as a missing compiler, ends the whole
/// sweep.
std::string compile_failure(const jit::ThreadPool::Job& job) {
  try {
    if (job.is_done && job.error) std::rethrow_exception(job.error);
    return {};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::compile_failed) throw;
    return error.what();
  }
}

}  // namespace

std::span<const Candidate> most_promising(const Task& task, std::size_t top) {
  const std::size_t all = task.candidates.size();
  return std::span(task.candidates).first(top == 0 ? all : std::min(all, std::max(top, task.baselines)));
}

ProblemSweep::ProblemSweep(const SweepContext& context, std::size_t number, const Task& task,
                           const TuneOptions& options, TrialLog log, const Compilers& compilers)
    : context_(context),
      number_(number),
      task_(task),
      candidates_(most_promising(task, options.top)),
      exhaustive_(options.exhaustive),
      log_(std::move(log)),
      compilers_(compilers),
      search_(candidates_, task.baselines, options.exhaustive, compilers.threads) {
  for (std::size_t i = 0; i < candidates_.size(); ++i) {
    const std::optional<TrialResult> earlier = log_.find(candidates_[i]);
    if (!earlier || (earlier->outcome == Outcome::dropped && (exhaustive_ || i < task.baselines))) continue;
    order_[i] = resumed_++;
    trials_[i] = *earlier;
    search_.report(i, earlier->is_right() ? std::optional(earlier->microseconds) : std::nullopt);
  }
  for (const jit::KernelSpec& tool : task.tools) tools_.push_back(compile({&tool, 1}));
  propose();
}

ProblemSweep::Compilation ProblemSweep::compile(std::span<const jit::KernelSpec> kernels) {
  const auto binaries = std::make_shared<Binaries>();
  // The job may outlive this object, but not the tasks or the runtime.
  const auto work = [&context = context_, compiler = compilers_.compile, kernels, binaries] {
    for (const jit::KernelSpec& kernel : kernels)
      binaries->push_back(context.store.get(kernel, context.target.architecture(), compiler));
  };
  return {compilers_.pool.submit(work), binaries};
}

void ProblemSweep::propose() {
  for (const std::size_t i : search_.propose()) {
    compilations_[i] = compile(candidates_[i].kernels);
    pending_.push_back(i);
  }
}

void ProblemSweep::cut_short() {
  if (!is_searching_) return;
  std::erase_if(pending_, [&](std::size_t i) {
    if (i < task_.baselines) return false;
    compilations_.erase(i);
    return was_cut_ = true;
  });
}

void ProblemSweep::forget(int gpu) {
  if (finals_ && finals_->gpu == gpu) finals_.reset();
}

void ProblemSweep::advance() {
  if (is_done_) return;
  settle_failed_compiles();
  if (error_) {
    is_done_ = running_.empty();
    return;
  }
  if (is_searching_ && !was_cut_) propose();
  if (!pending_.empty() || !running_.empty() || finals_) return;
  is_searching_ = false;
  plan_finals();
}

void ProblemSweep::settle_failed_compiles() {
  for (const Compilation& tool : tools_) {
    const std::string failure = compile_failure(*tool.job);
    if (!failure.empty()) error_ = Error(ErrorKind::compile_failed, failure);
  }
  std::vector<std::size_t> waiting = pending_;
  // A resumed finalist is compiled only for the final rounds.
  if (finals_ && running_.empty()) waiting.push_back(finals_->turns.front());
  for (const std::size_t i : waiting) {
    std::string failure = compile_failure(*compilations_.at(i).job);
    if (failure.empty()) continue;
    std::erase(pending_, i);
    report({.candidate = i}, {Outcome::compile_failed, 0, std::move(failure)});
  }
}

bool ProblemSweep::is_compiled(std::size_t candidate) const {
  const auto is_ready = [](const Compilation& each) { return each.job->is_done && !each.job->error; };
  return is_ready(compilations_.at(candidate)) && std::ranges::all_of(tools_, is_ready);
}

std::optional<TrialRequest> ProblemSweep::next(int gpu) {
  if (error_) return std::nullopt;
  TrialRequest request{.bench = number_, .task = &task_};
  if (finals_) {
    if (!running_.empty() || finals_->gpu.value_or(gpu) != gpu || !is_compiled(finals_->turns.front()))
      return std::nullopt;
    finals_->gpu = gpu;
    request.candidate = finals_->turns.front();
    request.must_check = false;
  } else {
    const auto ready = std::ranges::find_if(pending_, [&](std::size_t i) { return is_compiled(i); });
    if (ready == pending_.end()) return std::nullopt;
    request.candidate = *ready;
    request.cutoff = cutoff(*ready);
    pending_.erase(ready);
  }
  running_.insert(request.candidate);
  request.kernels = *compilations_.at(request.candidate).binaries;
  for (const Compilation& tool : tools_) request.tools.push_back(tool.binaries->front());
  return request;
}

void ProblemSweep::report(const TrialRequest& request, TrialResult trial) {
  running_.erase(request.candidate);
  if (trial.blames_problem) {
    if (!finals_) pending_.insert(pending_.begin(), request.candidate);
  } else if (finals_) {
    report_final(request.candidate, std::move(trial));
  } else {
    search_.report(request.candidate, trial.is_right() ? std::optional(trial.microseconds) : std::nullopt);
    note(request.candidate, std::move(trial));
  }
}

void ProblemSweep::report_final(std::size_t candidate, TrialResult trial) {
  if (!trial.is_right()) {
    // One that fails only now leaves its place to the next.
    note(candidate, std::move(trial));
    finals_.reset();
    return;
  }
  Finals& finals = finals_.value();
  finals.times[candidate].push_back(trial.microseconds);
  finals.turns.pop_front();
  if (!finals.turns.empty()) return;
  for (auto& [i, rounds] : finals.times) {
    std::sort(rounds.begin(), rounds.end());
    TrialResult timed = trials_.at(i);
    timed.final_microseconds = rounds[final_rounds / 2];
    note(i, std::move(timed));
  }
  finals_.reset();
}

void ProblemSweep::note(std::size_t candidate, TrialResult trial) {
  // Failed compiles and refusals can come from a passing lack of memory, and are quick to find again.
  if (trial.outcome != Outcome::compile_failed && trial.outcome != Outcome::refused)
    log_.add(candidates_[candidate], trial);
  order_.emplace(candidate, order_.size());
  ended_at_.emplace(
      candidate, std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count());
  trials_[candidate] = std::move(trial);
}

double ProblemSweep::cutoff(std::size_t candidate) const {
  if (exhaustive_ || candidate < task_.baselines) return 0;
  double least = 0;
  for (const auto& [i, trial] : trials_) {
    if (trial.outcome == Outcome::timed && (least == 0 || trial.microseconds < least))
      least = trial.microseconds;
  }
  return least == 0 ? 0 : loser_factor * least + loser_margin_microseconds;
}

std::vector<std::size_t> ProblemSweep::finalists() const {
  std::multimap<double, std::size_t> by_time;
  for (const auto& [i, trial] : trials_) {
    if (trial.is_right()) by_time.emplace(trial.microseconds, i);
  }
  std::vector<std::size_t> chosen;
  for (const auto& [microseconds, i] : by_time) {
    const bool is_close = microseconds <= finalist_factor * by_time.begin()->first;
    if (i < task_.baselines || (is_close && chosen.size() < most_finalists)) chosen.push_back(i);
  }
  return chosen;
}

void ProblemSweep::plan_finals() {
  // With only baselines timed, a record would claim a search that there was not.
  const bool has_rivals = !trials_.empty() && trials_.rbegin()->first >= task_.baselines;
  // But `select` takes a baseline, so one that failed must give way to the other.
  const bool are_all_right =
      std::all_of(trials_.begin(), trials_.end(), [](const auto& found) { return found.second.is_right(); });
  is_done_ = was_cut_ && !has_rivals && are_all_right;
  if (is_done_) return;

  const std::vector<std::size_t> chosen = finalists();
  if (std::ranges::all_of(chosen,
                          [&](std::size_t i) { return trials_.at(i).final_microseconds.has_value(); })) {
    finalists_ = chosen;
    for (const std::size_t i : chosen) {
      if (!winner_ || trials_.at(i).final_microseconds < trials_.at(*winner_).final_microseconds) winner_ = i;
    }
    is_done_ = has_verdict_ = true;
    return;
  }
  Finals& finals = finals_.emplace(Finals{});
  for (std::size_t round = 0; round < final_rounds; ++round) {
    for (std::size_t turn = 0; turn < chosen.size(); ++turn)
      finals.turns.push_back(chosen[(turn + round) % chosen.size()]);
  }
  for (const std::size_t i : chosen) {
    if (!compilations_.contains(i)) compilations_[i] = compile(candidates_[i].kernels);
  }
}

void ProblemSweep::describe(TuneProgress& progress) const {
  progress.problem = number_;
  progress.problem_trials = trials_.size();
  progress.best_microseconds = 0;
  progress.best_trial = 0;
  for (const auto& [i, trial] : trials_) {
    if (!trial.is_right() || (progress.best_trial > 0 && trial.microseconds >= progress.best_microseconds))
      continue;
    progress.best_microseconds = trial.microseconds;
    progress.best_trial = order_.at(i) + 1;
  }
}

TuneResult ProblemSweep::result() const {
  TuneResult result{.candidates = candidates_.size(),
                    .complete = error_ ? trials_.empty() : has_verdict_ && !was_cut_,
                    .error = error_};
  if (!trials_.contains(0)) return result;
  for (const auto& [i, trial] : trials_) {
    if (i == winner_) result.best = result.trials.size();
    const Candidate& candidate = candidates_[i];
    const bool is_finalist = contains(finalists_, i);
    result.trials.push_back({candidate.setting.strategy, candidate.setting.values,
                             is_finalist ? Outcome::timed : trial.outcome,
                             is_finalist ? trial.final_microseconds.value() : trial.microseconds,
                             candidate.estimate, trial.spill_bytes, is_finalist, order_.at(i) < resumed_,
                             trial.message, order_.at(i) + 1, order_.at(i) < resumed_ ? 0 : ended_at_.at(i)});
  }
  if (has_verdict_ && !winner_) {
    const Trial& first = result.trials[0];
    result.error =
        Error(first.outcome == Outcome::compile_failed ? ErrorKind::compile_failed : ErrorKind::unsupported,
              text("none of the {} candidates that were tried is right{}. The first is {}: {}",
                   result.trials.size(),
                   result.trials.size() < result.candidates
                       ? text("; an exhaustive sweep with no budget tries all {}", result.candidates)
                       : "",
                   to_string(first.outcome), first.message));
  }
  return result;
}

}  // namespace kstamp::tuning
