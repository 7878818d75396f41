// After nearest upsampling by 2, a 3x3 filter meets only 2x2 different pixels. So the two together are a 4x4
// transposed convolution of stride 2, with 2.25 times fewer products and no large image between them.
#include "graph/passes/passes.hpp"
#include "plan/signature.hpp"

namespace kstamp::graph {
namespace {

bool doubles_pixels(const Graph& graph, const Node& node) {
  const auto* op = node.as<Resample>();
  if (op == nullptr || node.shape.size() != 4) return false;
  for (std::size_t axis = 0; axis < 4; ++axis) {
    const i64 factor = axis < 2 ? 1 : 2;
    if (node.shape[axis] != factor * graph[node.inputs[0]].shape[axis] ||
        op->divisor[axis] != factor * op->step[axis] || op->offset[axis] < 0 ||
        op->offset[axis] >= op->step[axis])
      return false;
  }
  return true;
}

bool is_worth_folding(const Graph& graph, const Node& node) {
  // The new filter takes four launches to make, which weights that change pay in each run. The first bound
  // keeps those short beside what is saved, and the second their launches.
  constexpr i64 least_pixels = 1 << 13;
  constexpr double least_products = 0x1p33;
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || conv->groups != 1 || node.dtype == DType::f64) return false;
  const Window& w = conv->window;
  const Dims ones{1, 1};
  const Node& filter = graph[node.inputs[1]];
  const i64 pixels = detail::element_count(node.shape) / node.shape[1];
  return w.kernel == Dims{3, 3} && w.stride == ones && w.dilation == ones && w.padding == ones &&
         w.padding_end == ones && filter.is_constant && pixels >= least_pixels &&
         real(pixels) * real(detail::element_count(filter.shape)) >= least_products;
}

/// Tap k of the result is the sum of taps 2 - k and 3 - k, along each axis.
Id folded_filter(Graph& graph, const Node& conv) {
  const auto add = [&](Operation operation, std::vector<Id> inputs) {
    return graph.add(std::move(operation), std::move(inputs), conv.name);
  };
  const Dims ones{1, 1};
  const Id swapped = add(Permute{{1, 0, 2, 3}}, {before_cast(graph, conv.inputs[1])});
  const Id wide = add(Pointwise{Function::identity, DType::f32}, {swapped});
  const Id means = add(Pool{false, {{2, 2}, ones, ones, ones, ones}}, {wide});
  const Id flipped = add(Resample{graph[means].shape, {1, 1, -1, -1}, {0, 0, 3, 3}, {1, 1, 1, 1}}, {means});
  return add(Pointwise{Function::mul, conv.dtype}, {flipped, add(Scalar{4, DType::f32}, {})});
}

}  // namespace

Graph fold_upsampling(const Graph& graph) {
  return rebuild(graph, [](Graph& to, const Node& node, Id) {
    if (!is_worth_folding(to, node) || !doubles_pixels(to, to[node.inputs[0]])) return copy_node(to, node);
    const Node upsampling = to[node.inputs[0]];
    to.merge_name(node.name, upsampling.name);
    const ConvTranspose transposed{{{4, 4}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}, {0, 0}};
    return to.add(transposed, {upsampling.inputs[0], folded_filter(to, node)}, node.name);
  });
}

}  // namespace kstamp::graph
