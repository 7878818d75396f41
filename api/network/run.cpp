// Checks a call of a network, and launches it.
#include "api/network/launcher.hpp"
#include "base/json.hpp"
#include "base/printable.hpp"
#include "plan/call.hpp"

namespace kstamp {
namespace detail {
namespace {

[[noreturn]] void reject_tensor_count(const std::vector<Argument>& arguments, std::size_t given) {
  std::vector<std::string> names;
  for (const Argument& argument : arguments) names.push_back(argument.name);
  fail(ErrorKind::invalid_problem, "the network takes {} tensors ({}), but {} were given", names.size(),
       printable(join(names), 4 * longest_excerpt), given);
}

i64 batch_of_call(const graph::Program& program, const Tensor& first) {
  const Argument& argument = program.arguments[0];
  const graph::Batching& batching = program.batching;
  if (argument.is_output || argument.shape.empty() || first.shape.size() != argument.shape.size())
    return batching.batch;
  const i64 batch = first.shape[0];
  if (batch < 0 || batch > batching.batch) {
    fail(ErrorKind::invalid_problem, "{} has a batch of {}, but the network was made for at most {}",
         json::excerpt(argument.name), batch, batching.batch);
  }
  if (batch < batching.batch && batching.obstacle) {
    fail(ErrorKind::unsupported,
         "{} has a batch of {}, but the network runs only its own of {}, since node {} mixes images or "
         "depends on their number",
         json::excerpt(argument.name), batch, batching.batch, json::excerpt(*batching.obstacle));
  }
  return program.is_batched_argument[0] ? batch : batching.batch;
}

/// Bytes that are all in use. A tensor with gaps has none, since another may lie in those gaps.
struct ByteRange {
  std::uintptr_t begin = 0;
  std::size_t bytes = 0;

  ByteRange(const void* data, std::size_t size)
      : begin(reinterpret_cast<std::uintptr_t>(data)), bytes(size) {}
  explicit ByteRange(const Tensor& tensor) : ByteRange(tensor.data, 0) {
    const i64 count = element_count(tensor.shape);
    if (tensor.strides.empty() || element_span(tensor.shape, tensor.strides) == count)
      bytes = static_cast<std::size_t>(count) * size_of(tensor.dtype);
  }

  bool overlaps(const ByteRange& other) const {
    return std::max(begin, other.begin) < std::min(begin + bytes, other.begin + other.bytes);
  }
};

void check_no_aliases(const NetworkLauncher& call) {
  const std::vector<Argument>& arguments = call.compiled.program.arguments;
  const ByteRange workspace(call.scratch, call.compiled.memory.workspace_bytes);
  const ByteRange prepared(call.prepared, call.compiled.memory.prepared_bytes);
  const auto reject = [](std::string_view one, std::string_view other) {
    fail(ErrorKind::invalid_problem,
         "{} overlaps {}, which the run would overwrite. Give each its own memory.", one, other);
  };
  if (workspace.overlaps(prepared)) reject("the workspace", "the prepared weights");
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const ByteRange range(call.arguments[i]);
    if (workspace.overlaps(range)) reject("the workspace", json::excerpt(arguments[i].name));
    if (!arguments[i].is_output) continue;
    if (range.overlaps(prepared)) reject(json::excerpt(arguments[i].name), "the prepared weights");
    for (std::size_t other = 0; other < i; ++other) {
      if (range.overlaps(ByteRange(call.arguments[other])))
        reject(json::excerpt(arguments[i].name), json::excerpt(arguments[other].name));
    }
  }
}

}  // namespace
}  // namespace detail

void NetworkPlan::run(Stream stream, Workspace workspace, std::span<const Tensor> tensors) const {
  const detail::CompiledNetwork& compiled = *state_->compiled;
  const graph::Program& program = compiled.program;
  if (state_->prepared == nullptr && prepared_size() > 0)
    fail(ErrorKind::invalid_problem,
         "the network's weights are not on the GPU. Run the plan that prepare returns.");
  if (tensors.size() != program.arguments.size())
    detail::reject_tensor_count(program.arguments, tensors.size());

  const i64 batch = detail::batch_of_call(program, tensors[0]);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    detail::Sizes sizes = compiled.signatures[i].bounds();
    if (program.is_batched_argument[i]) sizes[0] = sizes[0] / program.batching.batch * batch;
    detail::check_tensor(compiled.signatures[i], 0, sizes, tensors[i]);
  }
  detail::NetworkLauncher launcher{compiled, batch, tensors, state_->prepared,
                                   detail::aligned_start("the workspace", workspace, workspace_size())};
  detail::check_no_aliases(launcher);
  for (std::size_t step = program.first_run_step; step < program.steps.size(); ++step)
    launcher.launch(state_->plans[step], step, stream);
}

}  // namespace kstamp
