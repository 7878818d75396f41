#include "kstamp/plan.hpp"

#include <algorithm>

#include "api/capture.hpp"
#include "ops/custom/row.hpp"
#include "plan/call.hpp"
#include "plan/plan_state.hpp"
#include "plan/recorded.hpp"

namespace kstamp {
namespace detail {
namespace {

/// The best choice, or where nothing can be compiled, the best whose kernels are all in the cache.
Choice choose(const RuntimeState& runtime, const Problem& problem, const Preference& preference) {
  const std::string architecture = runtime.target.architecture();
  const auto is_cached = [&](const Launch& launch) {
    return runtime.store->find(launch.kernel, architecture) != nullptr;
  };
  const bool can_compile = runtime.store->can_compile();
  std::optional<Choice> chosen;
  bool is_found = false;
  const auto take = [&](Choice& choice) {
    const std::vector<Launch>& launches = choice.recipe.launches;
    const bool available = can_compile || std::all_of(launches.begin(), launches.end(), is_cached);
    // If none is, the first is kept, and loading it names what is missing.
    if (available || !chosen) chosen = std::move(choice);
    return is_found = available;
  };
  if (!for_each_recorded(runtime, problem, preference, take))
    for_each_choice(Access::op(problem), runtime.target, preference, take);
  if (!is_found) runtime.warmed_tiles->for_each_choice(runtime, Access::op(problem), preference, take);
  return std::move(chosen).value();
}

/// Returns false if there is nothing to launch.
bool accept_call(const PlanState& plan, Workspace workspace, SlotTensors tensors, Call& call) {
  if (!read_call(Access::op(plan.problem), tensors, call)) return false;
  if (plan.workspace_bytes == 0) return true;
  const std::size_t lent = workspace.data == nullptr ? 0 : workspace.bytes;
  if (lent < plan.workspace_bytes) {
    fail(ErrorKind::buffer_too_small, "the workspace needs {} bytes, but has {}", plan.workspace_bytes, lent);
  }
  const std::size_t skipped = (0 - reinterpret_cast<std::uintptr_t>(workspace.data)) % workspace_alignment;
  call.workspace = static_cast<std::byte*>(workspace.data) + skipped;
  return true;
}

std::array<const Tensor*, max_slots> to_slots(const Problem& problem, std::span<const Tensor> tensors) {
  const Signature& signature = Access::op(problem).signature();
  if (tensors.size() != signature.arguments().size()) {
    std::vector<std::string> names;
    for (const Argument& argument : signature.arguments()) names.push_back(argument.name);
    fail(ErrorKind::invalid_problem, "the plan takes {} tensors ({}), but {} were given", names.size(),
         join(names), tensors.size());
  }
  std::array<const Tensor*, max_slots> slots{};
  const Tensor* next = tensors.data();
  for (std::size_t i = 0; i < signature.slots().size(); ++i) {
    if (signature.slot(i).used) slots[i] = next++;
  }
  return slots;
}

template <class Check>
Verdict verdict_of(const Check& check) {
  try {
    check();
    return {};
  } catch (const Error& error) {
    return {error.kind(), error.what()};
  }
}

const jit::KernelSpec& kernel_at(const PlanState& plan, std::size_t index) {
  if (index >= plan.steps.size()) {
    fail(ErrorKind::invalid_problem, "there is no kernel {}: the plan has {}", index, plan.steps.size());
  }
  return plan.steps[index].launch.kernel;
}

}  // namespace
}  // namespace detail

using detail::Access;

Plan Plan::select(const Runtime& runtime, const Problem& problem, const Preference& preference) {
  if (problem.op() == detail::custom::op_name) return detail::custom::plan_of(runtime, problem, preference);
  detail::capture(Access::state(runtime), problem, preference);
  return detail::make_plan(runtime, problem, detail::choose(Access::state(runtime), problem, preference));
}

const Problem& Plan::problem() const { return state_->problem; }
const Sku& Plan::sku() const { return state_->sku; }
ChosenBy Plan::chosen_by() const { return state_->chosen_by; }
const PrecisionGuarantee& Plan::precision_guarantee() const { return state_->precision; }
std::size_t Plan::workspace_size() const { return state_->workspace_bytes; }
const std::vector<Argument>& Plan::arguments() const { return state_->problem.arguments(); }

std::vector<KernelInfo> Plan::kernels() const {
  std::vector<KernelInfo> infos;
  for (const detail::Step& step : state_->steps) infos.push_back(step.info);
  return infos;
}

std::string Plan::source(std::size_t kernel) const { return jit::stamp(detail::kernel_at(*state_, kernel)); }

std::string Plan::ptx(std::size_t kernel) const {
  return jit::compile_ptx(detail::kernel_at(*state_, kernel), state_->sku.architecture);
}

Verdict Plan::can_implement(Workspace workspace, std::span<const Tensor> tensors) const {
  return detail::verdict_of([&] {
    detail::Call call;
    detail::accept_call(*state_, workspace, detail::to_slots(problem(), tensors), call);
  });
}

Verdict Plan::check_slots(Workspace workspace, Slots slots) const {
  return detail::verdict_of([&] {
    detail::Call call;
    detail::accept_call(*state_, workspace, slots, call);
  });
}

void Plan::run(Stream stream, Workspace workspace, std::span<const Tensor> tensors) const {
  run_slots(stream, workspace, detail::to_slots(problem(), tensors));
}

void Plan::run_slots(Stream stream, Workspace workspace, Slots slots) const {
  detail::Call call;
  if (!detail::accept_call(*state_, workspace, slots, call)) return;
  const jit::Device& device = state_->device();
  device.attach();
  for (const detail::Step& step : state_->steps) step.run(device, call, stream);
}

TensorLayouts Plan::layouts_of(const Problem& problem, Slots slots) {
  return detail::read_layouts(Access::op(problem), slots);
}

std::string to_string(const Sku& sku) {
  std::vector<std::string> words{sku.category, sku.op};
  if (sku.category != detail::custom::op_name) words.emplace_back(to_string(sku.dtype));
  if (sku.index_dtype) words.emplace_back(to_string(*sku.index_dtype));
  if (sku.layout) words.emplace_back(to_string(*sku.layout));
  if (!sku.epilogue.empty()) words.push_back(join(sku.epilogue, "+"));
  words.push_back(sku.architecture);
  words.push_back(sku.strategy);
  for (const auto& [name, value] : sku.tile) words.push_back(text("{}={}", name, value));
  return join(words, " ");
}

}  // namespace kstamp
