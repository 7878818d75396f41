#include "tune/problem_sweep.hpp"

#include <algorithm>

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

/// The compiler's log; empty if it compiled. Other trouble, as a missing compiler, ends the whole sweep.
std::string compile_failure(const jit::ThreadPool::Job& job) {
  try {
    if (job.error) std::rethrow_exception(job.error);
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
                           const TuneOptions& options, TrialLog log, jit::ThreadPool& pool,
                           WorkerProcess& worker)
    : context_(context),
      number_(number),
      task_(task),
      candidates_(most_promising(task, options.top)),
      exhaustive_(options.exhaustive),
      log_(std::move(log)),
      pool_(pool),
      worker_(worker),
      search_(candidates_, task.baselines, options.exhaustive) {
  for (std::size_t i = 0; i < candidates_.size(); ++i) {
    const std::optional<TrialResult> earlier = log_.find(candidates_[i]);
    if (!earlier || (earlier->outcome == Outcome::dropped && (exhaustive_ || i < task.baselines))) continue;
    resumed_.push_back(i);
    trials_[i] = *earlier;
    search_.report(i, earlier->is_right() ? std::optional(earlier->microseconds) : std::nullopt);
  }
  for (const jit::KernelSpec& tool : task.tools) tools_.push_back(compile({&tool, 1}));
  compile_next();
}

ProblemSweep::Compilation ProblemSweep::compile(std::span<const jit::KernelSpec> kernels) {
  const auto binaries = std::make_shared<Binaries>();
  // The job may outlive this object, but not the tasks or the runtime.
  const auto work = [&context = context_, kernels, binaries] {
    for (const jit::KernelSpec& kernel : kernels)
      binaries->push_back(context.store.get(kernel, context.target.architecture()));
  };
  return {pool_.submit(work), binaries};
}

void ProblemSweep::compile_next() {
  pending_ = search_.propose();
  for (const std::size_t i : pending_) compilations_[i] = compile(candidates_[i].kernels);
}

void ProblemSweep::cut_short() {
  std::erase_if(pending_, [&](std::size_t i) {
    if (i < task_.baselines) return false;
    compilations_.erase(i);
    return was_cut_ = true;
  });
}

bool ProblemSweep::step() {
  const auto is_done = [](const Compilation& compilation) { return compilation.job->is_done.load(); };
  const auto ready = std::find_if(pending_.begin(), pending_.end(),
                                  [&](std::size_t i) { return is_done(compilations_.at(i)); });
  if (ready == pending_.end() || !std::all_of(tools_.begin(), tools_.end(), is_done)) return false;
  const std::size_t candidate = *ready;
  std::optional<TrialResult> trial = run(candidate, false);
  if (!trial) return false;
  search_.report(candidate, trial->is_right() ? std::optional(trial->microseconds) : std::nullopt);
  note(candidate, std::move(*trial));
  pending_.erase(ready);
  if (pending_.empty() && !was_cut_) compile_next();
  return true;
}

void ProblemSweep::note(std::size_t candidate, TrialResult trial) {
  // Failed compiles and refusals can come from a passing lack of memory, and are quick to find again.
  if (trial.outcome != Outcome::compile_failed && trial.outcome != Outcome::refused)
    log_.add(candidates_[candidate], trial);
  trials_[candidate] = std::move(trial);
}

std::optional<TrialResult> ProblemSweep::run(std::size_t candidate, bool is_final) {
  Compilation& own = compilations_[candidate];
  if (!own.job) own = compile(candidates_[candidate].kernels);
  const auto binaries_of = [&](const Compilation& compilation, Binaries& binaries) {
    // Only the finalists of a resumed sweep are still to come.
    while (!compilation.job->is_done) pool_.wait_for_any(std::chrono::milliseconds(100));
    binaries.insert(binaries.end(), compilation.binaries->begin(), compilation.binaries->end());
    return compile_failure(*compilation.job);
  };
  Binaries kernels;
  Binaries tools;
  std::string failure = binaries_of(own, kernels);
  for (const Compilation& tool : tools_) {
    if (failure.empty()) failure = binaries_of(tool, tools);
  }
  if (!failure.empty()) return TrialResult{Outcome::compile_failed, 0, failure};

  std::optional<TrialResult> trial = worker_.run({number_, task_, tools, candidates_[candidate].setting,
                                                  kernels, !is_final, is_final ? 0 : cutoff(candidate)});
  for (const auto& kernel : kernels) {
    if (trial) trial->spill_bytes += kernel->spill_bytes;
  }
  return trial;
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

bool ProblemSweep::time_in_turn(const std::vector<std::size_t>& finalists) {
  std::map<std::size_t, std::vector<double>> times;
  for (std::size_t round = 0; round < final_rounds; ++round) {
    for (std::size_t turn = 0; turn < finalists.size(); ++turn) {
      const std::size_t i = finalists[(turn + round) % finalists.size()];
      std::optional<TrialResult> trial = run(i, true);
      if (!trial) return false;
      if (!trial->is_right()) {
        note(i, std::move(*trial));
        return true;
      }
      times[i].push_back(trial->microseconds);
    }
  }
  for (auto& [i, rounds] : times) {
    std::sort(rounds.begin(), rounds.end());
    TrialResult trial = trials_.at(i);
    trial.final_microseconds = rounds[final_rounds / 2];
    note(i, std::move(trial));
  }
  return true;
}

void ProblemSweep::time_finalists() {
  // With only baselines timed, a record would claim a search that there was not.
  const bool has_rivals = !trials_.empty() && trials_.rbegin()->first >= task_.baselines;
  // But `select` takes a baseline, so one that failed must give way to the other.
  const bool are_all_right =
      std::all_of(trials_.begin(), trials_.end(), [](const auto& found) { return found.second.is_right(); });
  if (was_cut_ && !has_rivals && are_all_right) return;
  const auto has_final_time = [&](std::size_t i) { return trials_.at(i).final_microseconds.has_value(); };
  std::vector<std::size_t> chosen = finalists();
  // One that fails only now leaves its place to the next.
  for (; !std::all_of(chosen.begin(), chosen.end(), has_final_time); chosen = finalists()) {
    if (!time_in_turn(chosen)) return;
  }
  finalists_ = chosen;
  for (const std::size_t i : chosen) {
    if (!winner_ || trials_.at(i).final_microseconds < trials_.at(*winner_).final_microseconds) winner_ = i;
  }
  is_over_ = true;
}

TuneResult ProblemSweep::result() const {
  TuneResult result{.candidates = candidates_.size(), .complete = is_over_ && !was_cut_};
  if (!trials_.contains(0)) return result;
  for (const auto& [i, trial] : trials_) {
    if (i == winner_) result.best = result.trials.size();
    const Candidate& candidate = candidates_[i];
    const bool is_finalist = contains(finalists_, i);
    result.trials.push_back(
        {candidate.setting.strategy, candidate.setting.values, is_finalist ? Outcome::timed : trial.outcome,
         is_finalist ? trial.final_microseconds.value() : trial.microseconds, candidate.estimate,
         trial.spill_bytes, is_finalist, contains(resumed_, i), trial.message});
  }
  if (is_over_ && !winner_) {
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
