#include "tune/op_task.hpp"

#include <algorithm>

#include "plan/recorded.hpp"
#include "plan/select.hpp"
#include "tune/contexts.hpp"
#include "tune/trial/timing.hpp"
#include "tune/trial/trial.hpp"
#include "tune/tuning_choices.hpp"

namespace kstamp::detail {
namespace {

void add_candidate(tuning::Task& task, const Choice& choice) {
  tuning::Candidate candidate{{choice.strategy, TuneValues(choice.tile.begin(), choice.tile.end())},
                              choice.estimated_microseconds};
  const auto is_same = [&](const tuning::Candidate& earlier) {
    return earlier.estimate == candidate.estimate && earlier.setting == candidate.setting;
  };
  if (std::any_of(task.candidates.begin(), task.candidates.end(), is_same)) return;
  for (const Launch& launch : choice.recipe.launches) candidate.kernels.push_back(launch.kernel);
  task.candidates.push_back(std::move(candidate));
}

class OpBench final : public tuning::Bench {
 public:
  OpBench(Runtime runtime, Problem problem) : runtime_(std::move(runtime)), problem_(std::move(problem)) {}

  void load(const tuning::Setting& setting) override {
    NamedChoice named = named_choice(Access::op(problem_), Access::state(runtime_).target, setting);
    if (!named.choice) throw Error(ErrorKind::unsupported, named.rejection);
    plan_ = make_plan(runtime_, problem_, std::move(*named.choice));
    if (!checker_) checker_.emplace(*plan_);
    if (!stopwatch_) stopwatch_.emplace(*plan_);
    checker_->await_reference(*plan_);
  }

  std::string check() override { return checker_.value().check(plan_.value()).message; }
  double time() override { return stopwatch_.value().measure(plan_.value(), trial_seconds).microseconds; }
  double glance() override { return stopwatch_.value().glance(plan_.value()); }

 private:
  Runtime runtime_;
  Problem problem_;
  std::optional<Plan> plan_;
  std::optional<Checker> checker_;
  std::optional<Stopwatch> stopwatch_;
};

}  // namespace

tuning::Task op_task(const RuntimeState& runtime, const Problem& problem, const TuneOptions& options) {
  const Op& op = Access::op(problem);
  const Preference preference{.strategy = options.strategy};
  // The key has the pins and the forced strategy, since a winner among few says nothing of the rest.
  tuning::Task task{op.row(Demands(op, preference).pins), std::string(op_job), problem.to_json()};
  const Choice first = first_choice(op, runtime.target, preference);
  if (first.recipe.launches.empty()) return task;
  task.tools = TensorTools::kernels();
  task.tools.push_back(op.reference(first.recipe.precision).kernel);
  for (std::size_t slot = 0; slot < op.signature().slots().size(); ++slot) {
    if (const std::optional<Launch> sampler = op.sampler(slot)) task.tools.push_back(sampler->kernel);
  }

  // With these two in the final, tuning again can never make a problem slower.
  add_candidate(task, first);
  add_candidate(task, best_choice(runtime, problem, preference));
  task.baselines = task.candidates.size();
  std::vector<Choice> choices = tuning_choices(op, runtime.target, preference, options.sweep);
  sort_by_estimate(choices);
  for (const Choice& choice : choices) add_candidate(task, choice);
  return task;
}

std::unique_ptr<tuning::Bench> op_bench(const tuning::WorkerContext& context, Problem problem) {
  return std::make_unique<OpBench>(runtime_of(context), std::move(problem));
}

}  // namespace kstamp::detail
