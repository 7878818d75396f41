#include "tune/custom/task.hpp"

#include <algorithm>

#include "ops/custom/select.hpp"
#include "ops/custom/state.hpp"
#include "plan/setting.hpp"
#include "tune/custom/screen.hpp"

namespace kstamp::detail::custom {

tuning::Task task_of(const RuntimeState& runtime, const CustomDescriptor& descriptor, Job job,
                     const std::function<void(const Constants&, JobLaunch&)>& complete,
                     const std::string& launch) {
  Variants variants(runtime, descriptor, launch);
  tuning::Task task{.key = record_key(descriptor, launch), .kind = std::string(job_kind)};
  // A descriptor is told from others by its sizes alone.
  if (!launch.empty() && !descriptor.sizes.empty()) task.alias = record_key(descriptor, {});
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
  for (const char* entry : {"copy_words", "copy_bytes"}) task.tools.push_back(copy_kernel(entry));
  task.tools.push_back(screen_kernel());
  return task;
}

}  // namespace kstamp::detail::custom
