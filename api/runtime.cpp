#include "kstamp/runtime.hpp"
#include "api/workload/record_problem.hpp"

#include "base/text.hpp"
#include "jit/gpu.hpp"
#include "plan/access.hpp"
#include "plan/records.hpp"

namespace kstamp {
namespace {

/// Planning divides by these.
void check_target(const Target& target) {
  if (target.compute_capability > 0 && target.sm_count > 0 && target.shared_per_block > 0 &&
      target.shared_per_sm >= target.shared_per_block) {
    return;
  }
  fail(ErrorKind::invalid_problem,
       "the target has compute_capability {}, sm_count {}, shared_per_block {} and shared_per_sm {}, but all "
       "must be positive, and the last at least the one before. Start from Target::named.",
       target.compute_capability, target.sm_count, target.shared_per_block, target.shared_per_sm);
}

}  // namespace

Runtime::Runtime() : Runtime(RuntimeOptions{}) {}

Runtime::Runtime(const RuntimeOptions& options) : state_(std::make_shared<detail::RuntimeState>()) {
  if (options.target) check_target(*options.target);
  if (!options.target) state_->device = jit::current_gpu();
  state_->target = options.target ? *options.target : state_->device->target();
  state_->store = std::make_shared<jit::KernelStore>(options, jit::compiler_needs(state_->target));
  state_->records = std::make_shared<tuning::Records>(state_->target, state_->store, options.records,
                                                      detail::read_record_problem);
}

const Target& Runtime::target() const { return state_->target; }

Counters Runtime::counters() const { return state_->store->counters(); }

}  // namespace kstamp
