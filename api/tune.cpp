#include "kstamp/tune.hpp"

#include <set>

#include "api/custom_task.hpp"
#include "ops/custom/row.hpp"
#include "plan/select.hpp"
#include "tune/contexts.hpp"
#include "tune/floor.hpp"
#include "tune/op_task.hpp"

namespace kstamp {
namespace {

using detail::Access;

void check_swept_axes(const Target& target, std::span<const Problem> problems, const TuneOptions& options) {
  if (options.sweep.empty()) return;
  std::set<std::string> known;
  for (const Problem& problem : problems) {
    for (const auto& strategy : Access::op(problem).strategies(target)) {
      if (!options.strategy.empty() && strategy->name() != lower_case(options.strategy)) continue;
      if (!strategy->refusal().empty()) continue;
      for (const detail::TileAxis& axis : strategy->axes()) known.emplace(axis.name);
    }
  }
  for (const auto& [name, values] : options.sweep) {
    // With no strategy at all, each problem says why.
    if (!known.empty() && !known.contains(name)) {
      fail(ErrorKind::invalid_problem,
           "cannot sweep {:?}: no strategy for these problems has that constant. {}", name,
           suggest(name, {known.begin(), known.end()}));
    }
    if (values.empty()) fail(ErrorKind::invalid_problem, "cannot sweep {} over no values", name);
    for (const i64 value : values) {
      if (value >= 1 && value <= detail::max_tile_value) continue;
      fail(ErrorKind::invalid_problem, "cannot sweep {} over {}: it must be 1 to {}", name, value,
           detail::max_tile_value);
    }
  }
}

tuning::Task task_for(const Runtime& runtime, const Problem& problem, const TuneOptions& options) {
  const auto row = detail::custom::row_state_of(problem);
  if (!row) return detail::op_task(Access::state(runtime), problem, options);
  if (!options.strategy.empty() || !options.sweep.empty()) {
    fail(ErrorKind::invalid_problem,
         "the options `strategy` and `sweep` are for built-in ops. List a custom row's values in its "
         "\"tile\".");
  }
  return detail::custom::row_task(Access::state(runtime), *row);
}

/// Tasks with one key are tuned once, which is right only if they are one problem.
void check_key_is_its_own(const tuning::Task& task, std::span<const tuning::Task> earlier) {
  for (const tuning::Task& other : earlier) {
    if (other.key != task.key || other.job == task.job) continue;
    fail(ErrorKind::invalid_problem,
         "it differs from an earlier row, but both would have one tuning record. Tell them apart in "
         "\"sizes\".");
  }
}

}  // namespace

std::vector<TuneResult> tune(const Runtime& runtime, std::span<const Problem> problems,
                             const TuneOptions& options) {
  const Target& target = runtime.target();
  check_swept_axes(target, problems, options);
  std::vector<tuning::Task> tasks(problems.size());
  std::vector<std::optional<Error>> errors(problems.size());
  for (std::size_t i = 0; i < problems.size(); ++i) {
    try {
      tuning::Task task = task_for(runtime, problems[i], options);
      if (problems[i].op() == detail::custom::op_name) check_key_is_its_own(task, std::span(tasks).first(i));
      tasks[i] = std::move(task);
    } catch (const Error& error) {
      errors[i] = error;
    }
  }

  std::vector<TuneResult> results = tuning::sweep(detail::sweep_context(runtime), tasks, options);
  for (std::size_t i = 0; i < problems.size(); ++i) {
    if (errors[i]) {
      results[i].error = errors[i];
      continue;
    }
    if (problems[i].op() == detail::custom::op_name) continue;
    const detail::Op& op = Access::op(problems[i]);
    const Math math = detail::first_choice(op, target, {.strategy = options.strategy}).recipe.precision.math;
    results[i].floor_microseconds = detail::floor_microseconds(op, target, math);
  }
  return results;
}

}  // namespace kstamp
