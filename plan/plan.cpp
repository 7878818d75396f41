// The members of `Plan`, but for `select`: what a plan tells, and how it checks and launches a call.
#include "kstamp/plan.hpp"

#include <algorithm>

#include "plan/call.hpp"
#include "plan/plan_state.hpp"

namespace kstamp {
namespace detail {
namespace {

/// Other weights would count where the kernels read them in place, and be ignored where they were copied.
void check_constants(const PlanState& plan, const Call& call) {
  const std::vector<Slot>& slots = Access::op(plan.problem).signature().slots();
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const Argument& argument = slots[i].argument;
    if (!argument.is_constant || argument.bytes == 0 || call.data[i] == plan.preparation.data[i]) continue;
    fail(ErrorKind::invalid_problem,
         "{0} is at {1}, but the plan was prepared with the {0} at {2}. Pass that tensor, or prepare again.",
         argument.name, call.data[i], plan.preparation.data[i]);
  }
}

/// Returns false if there is nothing to launch.
inline bool accept_call(const PlanState& plan, Workspace workspace, SlotTensors tensors, Call& call) {
  if (!read_call(Access::op(plan.problem), tensors, call)) return false;
  if (plan.workspace_bytes > 0) {
    call.prepared = aligned_start("the workspace", workspace, plan.workspace_bytes);
    call.workspace = call.prepared + (plan.unprepared ? 0 : plan.prepared_bytes);
  }
  if (plan.unprepared) {
    check_constants(plan, call);
    call.prepared = plan.preparation.prepared;
    const auto workspace_at = reinterpret_cast<std::uintptr_t>(call.workspace);
    const auto prepared_at = reinterpret_cast<std::uintptr_t>(call.prepared);
    if (std::max(workspace_at, prepared_at) <
        std::min(workspace_at + plan.scratch_bytes, prepared_at + plan.prepared_bytes)) {
      fail(ErrorKind::invalid_problem,
           "the workspace overlaps the prepared weights, which the run would overwrite. Give each its own "
           "memory.");
    }
    call.stage = Stage::run;
  }
  return true;
}

inline void launch_steps(const PlanState& plan, Stream stream, Workspace workspace, SlotTensors tensors,
                         bool backwards) {
  Call call;
  if (!accept_call(plan, workspace, tensors, call)) return;
  call.backwards = backwards;
  const jit::Device& device = attach_device(plan.runtime);
  for (const Step& step : plan.steps) step.run(device, call, stream);
}

[[noreturn]] void reject_count(std::string_view taker, const std::vector<Argument>& arguments,
                               std::size_t given) {
  std::vector<std::string> names;
  for (const Argument& argument : arguments) names.push_back(argument.name);
  fail(ErrorKind::invalid_problem, "{} takes {} tensors ({}), but {} were given", taker, names.size(),
       join(names), given);
}

/// Spreads a list of tensors over the op's slots. Throws if it has the wrong length.
std::array<const Tensor*, max_slots> to_slots(const Problem& problem, std::span<const Tensor> tensors) {
  const Signature& signature = Access::op(problem).signature();
  if (tensors.size() != signature.arguments().size())
    reject_count("the plan", signature.arguments(), tensors.size());
  std::array<const Tensor*, max_slots> slots;
  std::fill_n(slots.begin(), signature.slots().size(), nullptr);
  for (std::size_t i = 0, next = 0; next < tensors.size(); ++i) {
    if (signature.slot(i).used) slots[i] = &tensors[next++];
  }
  return slots;
}

/// As `to_slots`, for a list of the constants alone.
std::array<const Tensor*, max_slots> constants_to_slots(const Problem& problem,
                                                        std::span<const Tensor> tensors) {
  const Signature& signature = Access::op(problem).signature();
  const std::vector<Argument> constants = constants_of(signature.arguments());
  if (tensors.size() != constants.size()) reject_count("prepare", constants, tensors.size());
  std::array<const Tensor*, max_slots> slots{};
  const Tensor* next = tensors.data();
  auto* place = slots.data();
  for (const Slot& slot : signature.slots()) *place++ = slot.argument.is_constant ? next++ : nullptr;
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

void run_plan(const Plan& plan, Stream stream, Workspace workspace, std::span<const Tensor> tensors,
              bool backwards) {
  launch_steps(Access::state(plan), stream, workspace, to_slots(plan.problem(), tensors), backwards);
}

}  // namespace detail

using detail::Access;

const Problem& Plan::problem() const { return state_->problem; }
const Sku& Plan::sku() const { return state_->sku; }
ChosenBy Plan::chosen_by() const { return state_->chosen_by; }
const PrecisionGuarantee& Plan::precision_guarantee() const { return state_->precision; }
std::size_t Plan::workspace_size() const { return state_->workspace_bytes; }
const std::vector<Argument>& Plan::arguments() const { return state_->problem.arguments(); }

std::vector<KernelInfo> Plan::kernels() const {
  std::vector<KernelInfo> infos;
  for (const detail::Step& step : state_->steps) infos.push_back(step.info());
  return infos;
}

std::string Plan::source(std::size_t kernel) const { return jit::stamp(detail::kernel_at(*state_, kernel)); }

std::string Plan::ptx(std::size_t kernel) const {
  return jit::compile_ptx(detail::kernel_at(*state_, kernel), state_->sku.architecture);
}

std::string Plan::cubin(std::size_t kernel) const {
  return state_->runtime.store->get(detail::kernel_at(*state_, kernel), state_->sku.architecture)->cubin;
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
  detail::launch_steps(*state_, stream, workspace, slots, false);
}

std::size_t Plan::prepared_size() const { return detail::with_room_to_align(state_->prepared_bytes); }

Plan Plan::prepare(Stream stream, Workspace memory, std::span<const Tensor> constants) const {
  return prepare_slots(stream, memory, detail::constants_to_slots(problem(), constants));
}

Plan Plan::prepare_slots(Stream stream, Workspace memory, Slots slots) const {
  const std::shared_ptr<const detail::PlanState>& whole = state_->unprepared ? state_->unprepared : state_;
  detail::Call call = detail::read_constants(Access::op(problem()), slots);
  if (prepared_size() > 0) {
    call.prepared = detail::aligned_start("the memory for prepared weights", memory, prepared_size());
    call.workspace = call.prepared;  // Never accessed in this stage, but launches add offsets to it.
  }
  const jit::Device& device = detail::attach_device(whole->runtime);
  for (const detail::Step& step : whole->steps) {
    if (overlap(step.launch.stage, detail::Stage::prepare)) step.run(device, call, stream);
  }
  return detail::make_prepared_plan(whole, call);
}

TensorLayouts Plan::layouts_of(const Problem& problem, Slots slots) {
  return detail::read_layouts(Access::op(problem), slots);
}

std::string to_string(const Sku& sku) {
  std::vector<std::string> words{sku.category, sku.op};
  if (sku.has_dtype) words.emplace_back(to_string(sku.dtype));
  if (sku.index_dtype) words.emplace_back(to_string(*sku.index_dtype));
  if (sku.layout) words.emplace_back(to_string(*sku.layout));
  if (!sku.prologue.empty()) words.push_back("prologue=" + join(sku.prologue, "+"));
  if (!sku.epilogue.empty()) words.push_back(join(sku.epilogue, "+"));
  words.push_back(sku.architecture);
  words.push_back(sku.strategy);
  for (const auto& [name, value] : sku.tile) words.push_back(text("{}={}", name, value));
  return join(words, " ");
}

}  // namespace kstamp
