#include <algorithm>

#include "tune/trial/trial.hpp"

namespace kstamp {
namespace detail {

Stopwatch::Stopwatch(Plan plan) : first_(std::move(plan)), tools_(Access::state(first_)) {
  // Several times any L2 cache, so that no call finds its tensors there.
  constexpr i64 wanted_bytes = i64{256} << 20;
  const Op& op = Access::op(first_.problem());
  i64 set_bytes = 1;
  for (const Argument& argument : op.signature().arguments()) set_bytes += static_cast<i64>(argument.bytes);
  const auto count = static_cast<std::uint64_t>(std::clamp<i64>(ceil_div(wanted_bytes, set_bytes), 4, 32));
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    sets_.push_back(tools_.make_arguments(op, op.signature().bounds(), {.seed = seed}, false));
  }
}

double Stopwatch::time_sets(const Plan& plan, std::size_t count) const {
  tools_.device().attach();
  const jit::Memory workspace = tools_.device().allocate(plan.workspace_size());
  const double microseconds = tools_.device().time_graph([&](Stream stream) {
    for (std::size_t i = 0; i < count; ++i)
      plan.run(stream, {workspace.get(), plan.workspace_size()}, tensors_of(sets_[i]));
  });
  return microseconds / static_cast<double>(count);
}

Timing Stopwatch::measure(const Plan& plan) const {
  const Work work = Access::op(plan.problem()).work();
  return {time_sets(plan, sets_.size()), work.operations, work.bytes};
}

double Stopwatch::glance(const Plan& plan) const { return time_sets(plan, 1); }

}  // namespace detail

Timing measure(const Plan& plan) { return detail::Stopwatch(plan).measure(plan); }

}  // namespace kstamp
