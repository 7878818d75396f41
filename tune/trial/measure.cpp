#include <algorithm>

#include "tune/trial/timing.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp {
namespace detail {

Stopwatch::Stopwatch(Plan plan) : first_(std::move(plan)), tools_(Access::state(first_)) {
  // With fewer calls in a graph, the time of its own launch would count.
  constexpr std::size_t least_sets = 4;
  const Op& op = Access::op(first_.problem());
  std::size_t set_bytes = 0;
  for (const Argument& argument : op.signature().arguments()) set_bytes += argument.bytes;
  const std::size_t count = std::max(argument_sets(set_bytes), least_sets);
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    sets_.push_back(tools_.make_arguments(op, op.signature().bounds(), {.seed = seed}, false));
  }
}

double Stopwatch::time_sets(const Plan& plan, std::size_t count, double seconds) const {
  tools_.device().attach();
  const jit::Memory workspace = tools_.device().allocate(plan.workspace_size());
  std::vector<TrialPlan> trials;
  trials.reserve(count);
  for (std::size_t set = 0; set < count; ++set) trials.push_back(tools_.plan_for(plan, sets_[set]));
  // Weights are prepared on the default stream, which the graph's own does not wait for.
  if (trials[0].prepared.memory) tools_.device().wait();
  return time_calls(
      tools_.device(), count,
      [&](std::size_t set, Stream stream) {
        trials[set].plan.run(stream, {workspace.get(), plan.workspace_size()}, tensors_of(sets_[set]));
      },
      seconds);
}

Timing Stopwatch::measure(const Plan& plan, double seconds) const {
  const Work work = Access::op(plan.problem()).work();
  return {time_sets(plan, sets_.size(), seconds), work.operations, work.bytes};
}

double Stopwatch::glance(const Plan& plan) const { return time_sets(plan, 1, 0); }

}  // namespace detail

Timing measure(const Plan& plan) { return detail::Stopwatch(plan).measure(plan); }

}  // namespace kstamp
