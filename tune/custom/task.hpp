// A user's template as a task of the tuner.
#pragma once

#include <functional>

#include "plan/access.hpp"
#include "tune/custom/job.hpp"

namespace kstamp::detail::custom {

/// `job` has the arguments and the reference. `complete` adds a candidate's boxes and numbers to its launch.
/// The default candidate is first, and the recorded one, where that is another, second. `launch` is as for
/// `record_key`.
tuning::Task task_of(const RuntimeState& runtime, const CustomDescriptor& descriptor, Job job,
                     const std::function<void(const Constants&, JobLaunch&)>& complete,
                     const std::string& launch = {});

}  // namespace kstamp::detail::custom
