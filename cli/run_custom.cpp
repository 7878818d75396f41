#include "cli/run_custom.hpp"

#include <algorithm>

#include "api/custom_task.hpp"
#include "base/text.hpp"
#include "ops/custom/row.hpp"
#include "ops/custom/row_state.hpp"
#include "ops/custom/state.hpp"
#include "tune/contexts.hpp"

namespace kstamp::cli {

bool is_its_own_reference(const Problem& row, const TuneValues& constants) {
  using detail::custom::Access;
  const auto state = detail::custom::row_state_of(row);
  const auto& reference = state->reference;
  return reference && reference->entry == state->entries.front() &&
         reference->constants.values() == constants &&
         Access::state(reference->source).source == Access::state(state->source).source &&
         std::ranges::all_of(state->arguments, &std::string::empty, &detail::custom::RowArgument::expected);
}

CustomRunner::CustomRunner(const Runtime& runtime, const tuning::Command& command)
    : runtime_(runtime),
      context_(detail::sweep_context(runtime)),
      options_{.timeout_seconds = 60,
               .command = command.empty() ? tuning::Command{tuning::own_program()} : command} {}

double CustomRunner::run(const Problem& row, const TuneValues& constants, bool must_check, bool must_time) {
  using detail::custom::Outputs;
  const tuning::Task task =
      detail::custom::row_task(detail::Access::state(runtime_), *detail::custom::row_state_of(row),
                               must_check ? Outputs::checked : Outputs::ignored);
  const auto chosen =
      std::ranges::find(task.candidates, tuning::Setting{.values = constants}, &tuning::Candidate::setting);
  tuning::TrialRequest request{.task = &task,
                               .candidate = static_cast<std::size_t>(chosen - task.candidates.begin()),
                               .must_check = must_check,
                               .must_time = must_time};
  const std::string architecture = context_.target.architecture();
  for (const jit::KernelSpec& tool : task.tools)
    request.tools.push_back(context_.store.get(tool, architecture));
  request.kernels = {context_.store.get(task.candidates.at(request.candidate).kernels.front(), architecture)};

  // One that throws is of no further use.
  std::unique_ptr<tuning::WorkerProcess> worker = std::move(worker_);
  if (!worker) worker = std::make_unique<tuning::WorkerProcess>(context_, context_.gpu_ordinal, options_);
  const tuning::TrialResult trial = worker->run(std::move(request));
  if (worker->is_idle()) worker->close(0);
  worker_ = std::move(worker);

  if (trial.is_right()) return trial.microseconds;
  if (trial.blames_problem) throw Error(ErrorKind::unsupported, trial.problem_fault());
  fail(ErrorKind::unsupported, "{}: {}",
       trial.outcome == Trial::Outcome::wrong ? "wrong result" : to_string(trial.outcome), trial.message);
}

}  // namespace kstamp::cli
