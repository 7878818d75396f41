#include "tune/trial/buffers.hpp"

#include <algorithm>

namespace kstamp::detail {
namespace {

constexpr std::size_t guard_bytes = 1024;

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

std::shared_ptr<const jit::Kernel> load_tool(const PlanState& plan, std::size_t index) {
  return plan.device().load(TensorTools::kernels()[index], 0, *plan.runtime.store);
}

}  // namespace

i64 loop_blocks(const Target& target, i64 count) {
  constexpr i64 blocks_per_sm = 16;
  constexpr i64 least_per_thread = 4;
  return std::min(ceil_div(count, least_per_thread * loop_threads), blocks_per_sm * target.sm_count);
}

std::vector<jit::KernelSpec> TensorTools::kernels() {
  const auto source = jit::Template::builtin("check/tensors.cu");
  return {{source, "fill_tensor", {}}, {source, "compare_tensor", {}}, {source, "count_stray_bytes", {}}};
}

TensorTools::TensorTools(const PlanState& plan)
    : runtime_(plan.runtime),
      device_(plan.device()),
      fill_(load_tool(plan, 0)),
      compare_(load_tool(plan, 1)),
      count_stray_(load_tool(plan, 2)),
      findings_(device_.allocate(sizeof(Findings))) {}

template <class... Parameters>
void TensorTools::launch(const jit::Kernel& kernel, i64 count, Parameters... parameters) const {
  if (count == 0) return;
  std::array<void*, sizeof...(Parameters)> pointers{&parameters...};
  kernel.launch({static_cast<std::uint32_t>(loop_blocks(device_.target(), count))}, {.block = {loop_threads}},
                pointers.data(), nullptr);
}

template <class... Parameters>
Findings TensorTools::collect(const jit::Kernel& kernel, i64 count, Parameters... parameters) const {
  Findings findings{};
  findings.first_wrong = ~0ULL;
  device_.upload(findings_.get(), &findings, sizeof findings);
  launch(kernel, count, parameters..., findings_.get());
  device_.download(&findings, findings_.get(), sizeof findings);
  return findings;
}

Buffer TensorTools::allocate(Tensor tensor, std::size_t before, std::size_t after) const {
  const std::size_t used =
      static_cast<std::size_t>(element_span(tensor.shape, tensor.strides)) * size_of(tensor.dtype);
  Buffer buffer{.bytes = before + used + after,
                .poison = static_cast<std::uint8_t>(is_integer(tensor.dtype) ? 0xa5 : 0xff)};
  buffer.memory = device_.allocate(buffer.bytes);
  device_.fill(buffer.memory.get(), buffer.poison, buffer.bytes);
  tensor.data = buffer.memory.get() + before;
  tensor.bytes = used;
  buffer.tensor = tensor;
  return buffer;
}

void TensorTools::fill(const Tensor& tensor, const Sample& sample, std::uint64_t seed) const {
  const TensorView view = view_of(tensor);
  FillRule rule{nullptr, sample.low, sample.high, seed, -1};
  if (sample.values.empty()) return launch(*fill_, view.count, view, rule);

  if (static_cast<i64>(sample.values.size()) != view.count) {
    fail(ErrorKind::invalid_problem, "a sample of {} values cannot fill shape {}", sample.values.size(),
         to_string(tensor.shape));
  }
  const std::size_t bytes = sample.values.size() * sizeof(double);
  const jit::Memory values = device_.allocate(bytes);
  device_.upload(values.get(), sample.values.data(), bytes);
  rule.values = reinterpret_cast<const double*>(values.get());
  launch(*fill_, view.count, view, rule);
  device_.download(nullptr, nullptr, 0);  // Waits, before the values are freed.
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
    const std::uint64_t seed = options.seed * max_slots + i;
    Sample sample = op.sample(i, sizes, seed);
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

Findings TensorTools::compare(const Tensor& tensor, const Expected* expected, i64 probe) const {
  const TensorView view = view_of(tensor);
  return collect(*compare_, view.count, view, expected, probe);
}

std::uint64_t TensorTools::reset(const Buffer& buffer) const {
  const TensorView view = view_of(buffer.tensor);
  launch(*fill_, view.count, view, FillRule{nullptr, 0, 0, 0, buffer.poison});
  const auto bytes = static_cast<i64>(buffer.bytes);
  const std::uint64_t stray =
      collect(*count_stray_, bytes, buffer.memory.get(), bytes, int{buffer.poison}).stray_bytes;
  if (stray > 0) device_.fill(buffer.memory.get(), buffer.poison, buffer.bytes);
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
