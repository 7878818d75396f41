#include "tune/trial/buffers.hpp"

#include <algorithm>

#include "tune/trial/loop.hpp"

namespace kstamp::detail {

static_assert(dtype_table.size() == 6,
              "templates/check/values.cuh and tensors.cu must learn to read, write and size the new type");
namespace {

constexpr std::size_t guard_bytes = 1024;
constexpr std::uint8_t integer_poison = 0xa5;

}  // namespace

TensorView view_of(const Tensor& tensor) {
  TensorView view{};
  view.data = const_cast<void*>(tensor.data);
  view.count = element_count(tensor.shape);
  view.rank = static_cast<int>(tensor.shape.size());
  view.dtype = static_cast<int>(tensor.dtype);
  std::copy(tensor.shape.begin(), tensor.shape.end(), view.shape);
  std::copy(tensor.strides.begin(), tensor.strides.end(), view.strides);
  return view;
}

std::vector<jit::KernelSpec> TensorTools::kernels() {
  const auto source = jit::Template::builtin("check/tensors.cu");
  return {{source, "fill_tensor", {}}, {source, "compare_tensor", {}}, {source, "count_stray_bytes", {}}};
}

TensorTools::TensorTools(const PlanState& plan)
    : runtime_(plan.runtime),
      device_(attach_device(runtime_)),
      fill_(runtime_, kernels()[0]),
      compare_(runtime_, kernels()[1]),
      count_stray_(runtime_, kernels()[2]),
      findings_(device_.allocate(sizeof(Findings))) {}

template <class... Parameters>
Findings TensorTools::collect(const LoadedKernel& kernel, i64 count, Parameters... parameters) const {
  Findings findings{};
  findings.first_wrong = ~0ULL;
  device_.upload(findings_.get(), &findings, sizeof findings);
  launch_loop(runtime_.target, kernel, count, nullptr, parameters..., findings_.get());
  device_.download(&findings, findings_.get(), sizeof findings);
  return findings;
}

Buffer TensorTools::allocate(Tensor tensor, std::size_t before, std::size_t after) const {
  const std::size_t used =
      static_cast<std::size_t>(element_span(tensor.shape, tensor.strides)) * size_of(tensor.dtype);
  const GuardedMemory memory(device_, before, used, after,
                             is_integer(tensor.dtype) ? integer_poison : nan_poison);
  tensor.data = memory.data;
  tensor.bytes = used;
  return {memory, tensor};
}

void TensorTools::fill(const Tensor& tensor, const Sample& sample, std::uint64_t seed) const {
  const TensorView view = view_of(tensor);
  FillRule rule{nullptr, sample.low, sample.high, seed, -1};
  if (sample.values.empty()) return launch_loop(runtime_.target, fill_, view.count, nullptr, view, rule);

  if (static_cast<i64>(sample.values.size()) != view.count) {
    fail(ErrorKind::invalid_problem, "a sample of {} values cannot fill shape {}", sample.values.size(),
         to_string(tensor.shape));
  }
  const std::size_t bytes = sample.values.size() * sizeof(double);
  const jit::Memory values = device_.allocate(bytes);
  device_.upload(values.get(), sample.values.data(), bytes);
  rule.values = reinterpret_cast<const double*>(values.get());
  launch_loop(runtime_.target, fill_, view.count, nullptr, view, rule);
  device_.wait();  // Waits, before the values are freed.
}

std::vector<Buffer> TensorTools::make_arguments(const Op& op, const Sizes& sizes, const TrialOptions& options,
                                                bool least_aligned) const {
  constexpr i64 widest_access = 16;
  const Signature& signature = op.signature();
  std::vector<Buffer> buffers(signature.slots().size());
  Call call{.sizes = sizes};
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (!signature.slot(i).used) continue;
    const Argument& argument = signature.slot(i).argument;
    const auto align = static_cast<std::size_t>(argument.align);
    const std::size_t guard = options.tight_inputs && !argument.is_output ? 0 : guard_bytes;
    const std::size_t shift = least_aligned || argument.align < widest_access ? align : 0;
    buffers[i] = allocate({nullptr, argument.dtype, signature.shape(i, sizes), signature.strides(i, sizes)},
                          guard + shift, guard);
    if (argument.is_output) continue;
    call.data[i] = const_cast<void*>(buffers[i].tensor.data);
    const std::uint64_t seed = options.seed * std::max(buffers.size(), usual_slots) + i;
    Sample sample = op.sample(i, sizes, seed);
    if (argument.name.ends_with("variance")) sample = {0.25, 2};  // A `batch_norm` step takes its root.
    if (options.edit_sample) options.edit_sample(i, sample);
    if (const std::optional<Launch> sampler = op.sampler(i); sampler && sample.values.empty()) {
      Step(runtime_, *sampler).run(device_, call, nullptr);
    } else {
      fill(buffers[i].tensor, sample, seed);
    }
  }
  return buffers;
}

Buffer TensorTools::make_workspace(std::size_t bytes) const {
  // At an address that leaves the plan the least room.
  constexpr std::size_t shift = 2;
  return allocate({nullptr, DType::f16, {ceil_div(static_cast<i64>(bytes), 2)}, {1}}, guard_bytes + shift,
                  guard_bytes);
}

TrialPlan TensorTools::plan_for(const Plan& plan, const std::vector<Buffer>& arguments) const {
  if (!Access::state(plan).unprepared) return {plan};
  const Signature& signature = Access::op(plan.problem()).signature();
  std::vector<Tensor> constants;
  for (std::size_t slot = 0; slot < arguments.size(); ++slot) {
    if (signature.slot(slot).argument.is_constant) constants.push_back(arguments[slot].tensor);
  }
  const Buffer memory = make_workspace(plan.prepared_size());
  return {plan.prepare(nullptr, memory.as_workspace(plan.prepared_size()), constants), memory};
}

Findings TensorTools::compare(const Tensor& tensor, const Expected* expected, i64 probe) const {
  const TensorView view = view_of(tensor);
  return collect(compare_, view.count, view, expected, probe);
}

std::uint64_t TensorTools::reset(const Buffer& buffer) const {
  const TensorView view = view_of(buffer.tensor);
  launch_loop(runtime_.target, fill_, view.count, nullptr, view, FillRule{nullptr, 0, 0, 0, buffer.poison});
  const auto bytes = static_cast<i64>(buffer.bytes);
  const std::uint64_t stray =
      collect(count_stray_, bytes, buffer.memory.get(), bytes, int{buffer.poison}).stray_bytes;
  if (stray > 0) buffer.poison_all(device_);
  return stray;
}

std::vector<Tensor> tensors_of(const std::vector<Buffer>& buffers) {
  std::vector<Tensor> tensors;
  for (const Buffer& buffer : buffers) {
    if (buffer.memory) tensors.push_back(buffer.tensor);
  }
  return tensors;
}

}  // namespace kstamp::detail
