// The state behind the public handles.
#pragma once

#include <memory>

#include "jit/device.hpp"
#include "jit/kernel_store.hpp"
#include "kstamp/plan.hpp"
#include "plan/warmed_tiles.hpp"

namespace kstamp::tuning {
class Records;
}  // namespace kstamp::tuning

namespace kstamp::detail {

struct RuntimeState {
  Target target;
  std::shared_ptr<jit::KernelStore> store;
  std::shared_ptr<jit::Device> device;  ///< Null for a named target.
  std::shared_ptr<tuning::Records> records;
  std::shared_ptr<WarmedTiles> warmed_tiles = std::make_shared<WarmedTiles>();
};

struct Access {
  static Problem problem(std::shared_ptr<const Op> op) { return Problem(std::move(op)); }
  static Runtime runtime(std::shared_ptr<RuntimeState> state) { return Runtime(std::move(state)); }
  static Plan plan(std::shared_ptr<const PlanState> state) { return Plan(std::move(state)); }

  static const Op& op(const Problem& problem) { return *problem.op_; }
  static RuntimeState& state(const Runtime& runtime) { return *runtime.state_; }
  static const PlanState& state(const Plan& plan) { return *plan.state_; }
};

}  // namespace kstamp::detail
