#include "tune/custom/task.hpp"

#include <algorithm>

#include "ops/custom/select.hpp"
#include "ops/custom/state.hpp"
#include "plan/setting.hpp"

namespace kstamp::detail::custom {

tuning::Task task_of(const RuntimeState& runtime, const CustomDescriptor& descriptor, Job job,
                     const std::function<void(const Constants&, JobLaunch&)>& complete) {
  Variants variants(runtime, descriptor);
  tuning::Task task{.key = record_key(descriptor), .kind = std::string(job_kind)};
  if (const auto place = static_cast<std::ptrdiff_t>(variants.winner.value_or(0)); place > 0) {
    std::rotate(variants.all.begin() + 1, variants.all.begin() + place, variants.all.begin() + place + 1);
    task.baselines = 2;
  }

  job.kernel = {Access::state(descriptor.source).source, descriptor.entry};
  for (const auto& [constants, geometry] : variants.all) {
    task.candidates.push_back(
        {{.values = constants.values()}, 0, {spec_of(job.kernel.source, {descriptor.entry}, constants)}});
    complete(constants, job.launches[tuning::to_json(constants.values())] = {geometry});
  }
  task.job = encode(job);
  if (const auto& reference = job.reference)
    task.tools.push_back(spec_of(reference->kernel.source, {reference->kernel.entry}, reference->constants));
  if (std::ranges::count(job.arguments, TuneArgument::Role::in_out, &JobArgument::role) > 0)
    task.tools.push_back(copy_kernel());
  return task;
}

}  // namespace kstamp::detail::custom
