#include "graph/memory.hpp"

namespace kstamp::graph {
namespace {

/// The lifetimes of one region, each with the location that it decides.
class RegionPlanner {
 public:
  explicit RegionPlanner(Region region) : region_(region) {}

  void add(const Lifetime& lifetime, Location& location) {
    lifetimes_.push_back(lifetime);
    locations_.push_back(&location);
  }

  Arena plan() const {
    Arena arena = plan_arena(lifetimes_);
    for (std::size_t i = 0; i < locations_.size(); ++i) *locations_[i] = {region_, arena.offsets[i]};
    return arena;
  }

 private:
  Region region_;
  std::vector<Lifetime> lifetimes_;
  std::vector<Location*> locations_;
};

}  // namespace

MemoryPlan plan_memory(const Program& program, const std::vector<StepNeeds>& needs) {
  MemoryPlan plan{std::vector<Location>(program.buffers.size()), std::vector<Location>(needs.size()),
                  std::vector<Location>(needs.size())};
  const auto keep = [&](std::size_t bytes) {
    const Location location{Region::prepared, plan.prepared_bytes};
    plan.prepared_bytes += aligned_size(bytes);
    return location;
  };
  RegionPlanner temporary(Region::temporary);
  RegionPlanner workspace(Region::workspace);
  for (std::size_t i = 0; i < program.buffers.size(); ++i) {
    const Buffer& buffer = program.buffers[i];
    const Lifetime& lifetime = program.lifetimes[i];
    const bool is_prepared = buffer.is_constant && !program.weights_change;
    if (buffer.argument) {
      plan.buffers[i] = {Region::argument, *buffer.argument};
    } else if (is_prepared && lifetime.last >= program.first_run_step) {
      plan.buffers[i] = keep(lifetime.bytes);
    } else {
      (is_prepared ? temporary : workspace).add(lifetime, plan.buffers[i]);
    }
  }
  for (std::size_t step = 0; step < needs.size(); ++step) {
    (step < program.first_run_step ? temporary : workspace)
        .add({needs[step].scratch_bytes, step, step}, plan.scratch[step]);
    plan.prepared[step] = keep(needs[step].prepared_bytes);
  }
  plan.temporary_bytes = temporary.plan().bytes;
  const Arena arena = workspace.plan();
  plan.workspace_bytes = arena.bytes;
  plan.live_bytes = arena.live_bytes;
  return plan;
}

}  // namespace kstamp::graph
