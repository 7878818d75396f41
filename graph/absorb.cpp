#include "graph/absorb.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "plan/signature.hpp"

namespace kstamp::graph {
namespace {

/// The axis along which a layer with no padding multiplies single pixels by a matrix.
std::optional<std::size_t> channels_of_product(const Node& layer) {
  if (layer.as<Linear>() != nullptr) return layer.shape.size() - 1;
  const auto* conv = layer.as<Conv>();
  if (conv == nullptr || conv->groups > 1) return std::nullopt;
  const Window& w = conv->window;
  for (std::size_t axis = 0; axis < w.kernel.size(); ++axis) {
    if (w.kernel[axis] > 1 || w.padding[axis] > 0 || w.padding_end[axis] > 0) return std::nullopt;
  }
  return 1;
}

/// Whether TMA can load the view's channels as rows.
bool has_aligned_rows(const Placement& placement, const View& view, std::size_t channels) {
  i64 bytes = static_cast<i64>(view.byte_offset()) | placement.buffers[view.buffer].align;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1 || axis == channels) continue;
    if (view.strides[axis] == 0) return false;
    bytes |= view.strides[axis] * static_cast<i64>(size_of(view.dtype));
  }
  return view.strides[channels] == 1 && bytes % 16 == 0;
}

std::set<Id> tensors_read(const Graph& graph, const Group& group) {
  std::set<Id> tensors;
  for (const Id id : group.epilogue) {
    for (const Id input : graph[id].inputs) {
      if (graph[input].as<Scalar>() == nullptr) tensors.insert(input);
    }
  }
  for (const Id id : group.epilogue) tensors.erase(id);
  return tensors;
}

/// Whether `prologue_wgmma` takes these tensors beside an input like `x`: any of a channel, and one gate.
bool suit_a_prologue(const Graph& graph, const Placement& placement, const std::set<Id>& tensors,
                     const View& x, std::size_t channels) {
  int gates = 0;
  for (const Id id : tensors) {
    const View& view = placement.views[id].value();
    for (std::size_t axis = 1; axis < view.shape.size(); ++axis) {
      if (axis != channels && view.shape[axis] > 1) return false;
    }
    if (!is_gate(graph[id], x.shape)) continue;
    if (++gates > 1 || x.shape.size() == 2 || view.dtype != x.dtype || view.shape[channels] == 1 ||
        !has_aligned_rows(placement, view, channels))
      return false;
  }
  return true;
}

i64 instructions_of(Function function) {
  using enum Function;
  switch (function) {
  case identity: return 0;
  case add:
  case sub:
  case mul:
  case neg:
  case abs:
  case relu:
  case batch_norm: return 1;
  case relu6:
  case prelu:
  case min:
  case max: return 2;
  case hardswish: return 5;
  case sigmoid:
  case silu: return 8;
  default: return 16;
  }
}

bool only_casts(const Graph& graph, const Group& group) {
  return std::ranges::all_of(
      group.epilogue, [&](Id id) { return graph[id].as<Pointwise>()->function == Function::identity; });
}

/// A kernel repeats its prologue for each tile of output channels, and each step of its reduction waits for
/// it. Both must cost less than the copy that is saved. The constants are those of an H200.
bool prologue_pays(const Graph& graph, const Group& steps, i64 in_channels, i64 out_channels) {
  constexpr i64 tile_channels = 128;
  constexpr i64 step_channels = 64;
  constexpr i64 instructions_of_a_copy = 18;
  constexpr double launch_microseconds = 1.2;
  constexpr double copied_elements_per_microsecond = 1e6;
  const Node& result = graph[steps.result()];
  const bool is_only_gate =
      steps.epilogue.size() == 1 && result.as<Pointwise>()->function == Function::mul &&
      std::ranges::all_of(result.inputs, [&](Id id) { return is_gate(graph[id], result.shape); });
  i64 instructions = is_only_gate ? 1 : 3;  // To load an input, and to widen and round it.
  for (const Id id : steps.epilogue) instructions += instructions_of(graph[id].as<Pointwise>()->function);
  const double waiting = real(ceil_div(in_channels, step_channels)) * (is_only_gate ? 0.05 : 0.3);
  const double copying =
      launch_microseconds + real(detail::element_count(result.shape)) / copied_elements_per_microsecond;
  return ceil_div(out_channels, tile_channels) * instructions <= instructions_of_a_copy && waiting < copying;
}

/// Whether the `depthwise` strategy, which keeps a filter in registers, serves the group.
bool is_small_depthwise(const Graph& graph, const Group& group) {
  constexpr i64 most_taps = 49;
  if (!group.producer) return false;
  const Node& layer = graph[*group.producer];
  const auto* conv = layer.as<Conv>();
  return conv != nullptr && layer.dtype != DType::f64 && conv->groups > 1 && conv->groups == layer.shape[1] &&
         conv->groups == graph[layer.inputs[0]].shape[1] &&
         detail::element_count(conv->window.kernel) <= most_taps;
}

bool can_be_prologue(const Graph& graph, const Placement& placement, const Group& steps,
                     const Group& reader) {
  const Node& layer = graph[reader.producer.value()];
  const std::optional<std::size_t> channels = channels_of_product(layer);
  if (!channels || size_of(layer.dtype) != 2 || steps.producer || only_casts(graph, steps)) return false;
  const Id x = start_of(graph, steps);
  const View& input = placement.views[x].value();
  std::set<Id> tensors = tensors_read(graph, steps);
  tensors.erase(x);
  return !graph[x].is_constant && input.dtype == layer.dtype && input.shape == graph[steps.result()].shape &&
         has_aligned_rows(placement, input, *channels) &&
         suit_a_prologue(graph, placement, tensors, input, *channels) &&
         tensors.size() + tensors_read(graph, reader).size() <= max_epilogue_operands &&
         prologue_pays(graph, steps, input.shape[*channels], layer.shape[*channels]);
}

bool is_spatial_mean(const Graph& graph, const Group& group) {
  const Node& node = graph[group.producer.value()];
  const auto* op = node.as<Reduce>();
  return op != nullptr && op->reduction == Reduction::mean && op->axes.size() + 2 == node.shape.size() &&
         std::ranges::min(op->axes) == 2 && only_casts(graph, group) &&
         graph[group.result()].dtype != DType::f64;
}

}  // namespace

bool is_gate(const Node& tensor, const Dims& input) {
  return !tensor.shape.empty() && tensor.shape[0] == input[0] && (input[0] > 1 || !tensor.is_constant);
}

void absorb_neighbours(const Graph& graph, const Fusion& fusion, bool makes_prologues, Placement& placement) {
  std::map<const Group*, Kernel*> kernel_of;
  std::set<const Group*> absorbed;
  for (Kernel& kernel : placement.kernels) {
    const Group* group = kernel.group;
    if (group == nullptr) continue;
    kernel_of[group] = &kernel;
    if (!group->producer || graph[*group->producer].is_constant) continue;
    const Id input = graph[*group->producer].inputs[0];
    const Group* before = fusion.ending_at(input);
    if (before == nullptr) continue;
    Kernel& earlier = *kernel_of.at(before);
    if (makes_prologues && fusion.reads[input] == 1 && can_be_prologue(graph, placement, *before, *group)) {
      absorbed.insert(kernel.prologue = before);
    } else if (earlier.mean == nullptr && is_small_depthwise(graph, *before) &&
               is_spatial_mean(graph, *group)) {
      absorbed.insert(earlier.mean = group);
    }
  }
  std::erase_if(placement.kernels, [&](const Kernel& kernel) { return absorbed.contains(kernel.group); });
}

}  // namespace kstamp::graph
