// Uploads a network's weights, and runs the steps that depend on them alone.
#include <algorithm>
#include <map>

#include "api/network/launcher.hpp"
#include "base/json.hpp"
#include "base/printable.hpp"
#include "plan/call.hpp"
#include "plan/loaded_kernel.hpp"

namespace kstamp {
namespace detail {
namespace {

[[noreturn]] void reject_weight_name(const CompiledNetwork& compiled, const std::string& name) {
  if (std::ranges::count(compiled.program.graph.compiled_weights, name) > 0) {
    fail(ErrorKind::unsupported,
         "the weight {} is compiled into the network, as a number or a shape, so it cannot be replaced",
         json::excerpt(name));
  }
  std::vector<std::string> names;
  for (const Argument& weight : compiled.weights) names.push_back(weight.name);
  fail(ErrorKind::invalid_problem, "the network reads no weight {}. {}", json::excerpt(name),
       printable(suggest(name, names), 4 * longest_excerpt));
}

void check_replacements(const CompiledNetwork& compiled, const Weights& replacements) {
  std::map<std::string_view, const Argument*> known;
  for (const Argument& weight : compiled.weights) known[weight.name] = &weight;
  for (const auto& [name, tensor] : replacements) {
    if (!known.contains(name)) reject_weight_name(compiled, name);
    const Argument& weight = *known[name];
    const std::string shown = json::excerpt(name);
    if (tensor.dtype != weight.dtype || tensor.shape != weight.shape) {
      fail(ErrorKind::invalid_problem, "the weight {} must be {} {}, but is {} {}", shown,
           to_string(weight.dtype), to_string(weight.shape), to_string(tensor.dtype),
           to_string(tensor.shape));
    }
    bool is_dense = tensor.strides.empty() || tensor.strides.size() == tensor.shape.size();
    for (std::size_t axis = 0; is_dense && axis < tensor.strides.size(); ++axis)
      is_dense = tensor.shape[axis] == 1 || tensor.strides[axis] == weight.strides[axis];
    if (!is_dense)
      fail(ErrorKind::invalid_problem, "the weight {} must be dense, but has strides {}", shown,
           to_string(tensor.strides));
    if (tensor.data == nullptr) fail(ErrorKind::invalid_problem, "the weight {} has a null address", shown);
    if (tensor.bytes.value_or(weight.bytes) < weight.bytes)
      fail(ErrorKind::buffer_too_small, "the weight {} needs {} bytes, but its buffer has {}", shown,
           weight.bytes, tensor.bytes.value_or(0));
  }
}

/// Uploads the weights that a step is the first to read.
void upload_weights(jit::Device& device, const NetworkLauncher& launcher, std::size_t step,
                    const Weights& replacements) {
  const graph::Program& program = launcher.compiled.program;
  for (const graph::View& view : program.steps[step].views) {
    const graph::Buffer& buffer = program.buffers[view.buffer];
    if (!buffer.weight || program.lifetimes[view.buffer].first != step) continue;
    const graph::Node& node = program.graph[*buffer.weight];
    const auto& own = std::get<graph::Weight>(node.operation);
    const auto replacement = own.replaceable ? replacements.find(node.name) : replacements.end();
    device.upload(launcher.address(launcher.compiled.memory.buffers[view.buffer]),
                  replacement == replacements.end() ? own.data.get() : replacement->second.data,
                  buffer.bytes);
  }
}

}  // namespace
}  // namespace detail

NetworkPlan NetworkPlan::prepare(Workspace memory, const Weights& replacements) const {
  const detail::CompiledNetwork& compiled = *state_->compiled;
  detail::check_replacements(compiled, replacements);
  std::byte* const prepared =
      detail::aligned_start("the memory for prepared weights", memory, prepared_size());
  jit::Device& device = detail::attach_device(compiled.runtime);
  const jit::Memory temporary = device.allocate(compiled.memory.temporary_bytes);
  detail::NetworkLauncher launcher{.compiled = compiled,
                                   .batch = compiled.program.batching.batch,
                                   .prepared = prepared,
                                   .scratch = temporary.get()};

  device.wait();  // A run on any stream may still be reading the memory.
  std::vector<Plan> plans = compiled.plans;
  for (std::size_t step = 0; step < plans.size(); ++step) {
    detail::upload_weights(device, launcher, step, replacements);
    plans[step] = launcher.prepare(step, nullptr);
  }
  device.wait();
  return detail::NetworkPlanAccess::plan({state_->compiled, std::move(plans), prepared});
}

}  // namespace kstamp
