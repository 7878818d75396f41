#include <algorithm>
#include <bit>

#include "tune/trial/mismatch.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp {
namespace detail {
namespace {

Sizes trial_sizes(const Op& op, const TrialOptions& options) {
  Sizes sizes = options.sizes.value_or(op.signature().bounds());
  op.derive(sizes);
  return sizes;
}

Dims position_of(i64 index, Dims shape) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const i64 extent = shape[axis];
    shape[axis] = index % extent;
    index /= extent;
  }
  return shape;
}

}  // namespace

Checker::Checker(Plan plan, const TrialOptions& options)
    : first_(std::move(plan)),
      op_(Access::op(first_.problem())),
      tools_(Access::state(first_)),
      sizes_(trial_sizes(op_, options)),
      buffers_(tools_.make_arguments(op_, sizes_, options, true)) {}

void Checker::run_reference(const PrecisionGuarantee& precision) {
  Call call{.sizes = sizes_};
  bool has_output = false;
  for (std::size_t slot = 0; slot < buffers_.size(); ++slot) {
    const Tensor& tensor = buffers_[slot].tensor;
    call.data[slot] = const_cast<void*>(tensor.data);
    if (!op_.signature().slot(slot).argument.is_output) continue;
    const std::size_t bytes = static_cast<std::size_t>(element_count(tensor.shape)) * sizeof(Expected);
    expected_[slot] = tools_.device().allocate(bytes);
    // A huge negative number, so that an element that the reference misses matches nothing.
    tools_.device().fill(expected_[slot].get(), 0xfe, bytes);
    call.data[slot] = expected_[slot].get();
    has_output = has_output || bytes > 0;
  }
  if (has_output)
    Step(Access::state(first_).runtime, op_.reference(precision)).run(tools_.device(), call, nullptr);
  reference_math_ = precision.math;
}

std::string Checker::describe_fault(std::size_t slot, const Findings& findings) const {
  const Tensor& tensor = buffers_[slot].tensor;
  const auto index = static_cast<i64>(findings.first_wrong);
  Expected right{};
  tools_.device().download(&right, wanted(slot) + index, sizeof right);
  const Mismatch mismatch{
      .place = text("{}{}", op_.signature().slot(slot).name, to_string(position_of(index, tensor.shape))),
      .given = tools_.compare(tensor, wanted(slot), index).probed,
      .expected = right.value,
      .slack = right.slack,
      .wrong = findings.wrong,
      .elements = static_cast<std::uint64_t>(element_count(tensor.shape))};
  return mismatch.message();
}

std::uint64_t Checker::run_and_compare(const Plan& plan, bool backwards, CheckResult& result) const {
  const auto report = [&](std::string fault) {
    if (result.passed) result.message = std::move(fault);
    result.passed = false;
  };
  const Buffer workspace = tools_.make_workspace(plan.workspace_size());
  const TrialPlan trial = tools_.plan_for(plan, buffers_);
  run_plan(trial.plan, nullptr, workspace.as_workspace(plan.workspace_size()), tensors_of(buffers_),
           backwards);

  std::uint64_t checksum = 0;
  for (std::size_t slot = 0; slot < buffers_.size(); ++slot) {
    if (!expected_[slot]) continue;
    const Findings findings = tools_.compare(buffers_[slot].tensor, wanted(slot));
    checksum += findings.checksum;
    result.worst_error =
        std::max<double>(result.worst_error, std::bit_cast<float>(findings.worst_error_bits));
    if (findings.wrong > 0) report(describe_fault(slot, findings));
    if (const std::uint64_t stray = tools_.reset(buffers_[slot]); stray > 0) {
      report(text("{} bytes outside {} were written", stray, op_.signature().slot(slot).name));
    }
  }
  if (const std::uint64_t stray = tools_.reset(workspace); stray > 0) {
    report(text("{} bytes outside the workspace were written", stray));
  }
  if (const std::uint64_t stray = trial.prepared.memory ? tools_.reset(trial.prepared) : 0; stray > 0) {
    report(text("{} bytes outside the prepared weights were written", stray));
  }
  return checksum;
}

void Checker::await_reference(const Plan& plan) {
  tools_.device().attach();
  if (reference_math_ == plan.precision_guarantee().math) return;
  run_reference(plan.precision_guarantee());
  tools_.device().wait();
}

CheckResult Checker::check(const Plan& plan) {
  await_reference(plan);
  const PrecisionGuarantee& precision = plan.precision_guarantee();
  CheckResult result{.passed = true};
  const std::uint64_t checksum = run_and_compare(plan, false, result);
  // A network may run the plan in either direction.
  if (result.passed && precision.bit_stable && run_and_compare(plan, true, result) != checksum &&
      result.passed) {
    result.passed = false;
    result.message = "a second run gave other bits, though the plan claims to be bit-stable";
  }
  return result;
}

std::vector<Expected> Checker::expected(std::size_t slot) const {
  std::vector<Expected> values(static_cast<std::size_t>(element_count(buffers_[slot].tensor.shape)));
  tools_.device().download(values.data(), wanted(slot), values.size() * sizeof(Expected));
  return values;
}

}  // namespace detail

CheckResult check(const Plan& plan, std::uint64_t seed) {
  return detail::Checker(plan, {.seed = seed}).check(plan);
}

}  // namespace kstamp
