// Layer and RMS norms that are spelled with means, and group norms that are spelled as instance norms.
#include "graph/passes/matcher.hpp"
#include "graph/passes/passes.hpp"
#include "graph/view.hpp"
#include "plan/signature.hpp"

namespace kstamp::graph {
namespace {

class NormRewriter : Matcher {
 public:
  explicit NormRewriter(Graph& graph) : Matcher(graph), graph_(graph) {}

  Id rewrite(const Node& node) {
    const Id plain = copy_node(graph_, node);
    if (node.dtype == DType::f64) return plain;  // No norm computes in it.
    Found found = node.as<Reshape>() != nullptr ? group_norm(node) : layer_norm(plain, node);
    if (!found) found = merge_affine(plain, node);
    return found.value_or(plain);
  }

  /// `x * scale + (beta - mean * scale)`, with `scale = gamma / sqrt(variance + eps)`.
  Id rewrite_batch_norm(const Node& node) {
    const Id plain = copy_node(graph_, node);
    const Found x = before_constant(before_constant(plain, Function::add), Function::mul);
    if (!x || graph_[*x].is_constant) return plain;
    const auto scale = over_root(scale_of(plain));
    const auto variance = scale ? with_number(scale->second, Function::add) : std::nullopt;
    const Found beta = argument(shift_of(plain), Function::sub, 0);
    const Found product = argument(shift_of(plain), Function::sub, 1);
    const Found mean = argument(product, Function::mul, 0);
    if (!scale || !variance || !beta || !mean || argument(product, Function::mul, 1) != scale_of(plain) ||
        !std::isfinite(variance->number) || variance->number < 0) {
      return plain;
    }
    if (graph_[scale->first].as<Scalar>() != nullptr || graph_[*beta].as<Scalar>() != nullptr) return plain;
    const Id eps = graph_.add(Scalar{variance->number, DType::f64}, {}, node.name);
    return graph_.add(Pointwise{Function::batch_norm, node.dtype},
                      {*x, scale->first, *beta, *mean, variance->value, eps}, node.name);
  }

 private:
  const Reduce* mean(Found id) const {
    const Reduce* op = id ? graph_[*id].as<Reduce>() : nullptr;
    return op != nullptr && op->reduction == Reduction::mean ? op : nullptr;
  }

  /// If `id` is `x - mean(x)` over these axes, x.
  Found centred(Found id, const Dims& axes) const {
    const Found x = argument(id, Function::sub, 0);
    const Found subtracted = argument(id, Function::sub, 1);
    const Reduce* op = mean(subtracted);
    return op != nullptr && subtracted && op->axes == axes && graph_[*subtracted].inputs[0] == x
               ? x
               : std::nullopt;
  }

  /// For `value / sqrt(radicand)`, however it is spelled.
  std::optional<std::pair<Id, Id>> over_root(Id id) const {
    if (const Found radicand = argument(argument(id, Function::div, 1), Function::sqrt))
      return {{graph_[id].inputs[0], *radicand}};
    for (std::size_t side = 0; side < 2; ++side) {
      const Found factor = argument(id, Function::mul, side);
      Found radicand;
      if (number(argument(factor, Function::div)) == 1)
        radicand = argument(argument(factor, Function::div, 1), Function::sqrt);
      if (number(argument(factor, Function::pow, 1)) == -0.5) radicand = argument(factor, Function::pow);
      if (radicand) return {{graph_[id].inputs[1 - side], *radicand}};
    }
    return std::nullopt;
  }

  Found layer_norm(Id id, const Node& node) {
    const auto quotient = over_root(id);
    if (!quotient) return std::nullopt;
    const auto variance = with_number(quotient->second, Function::add);
    if (!variance || mean(variance->value) == nullptr || !(variance->number >= 0)) return std::nullopt;
    const Dims axes = mean(variance->value)->axes;
    const Id square = graph_[variance->value].inputs[0];
    const Found deviation = argument(square, Function::mul);
    if (!deviation || deviation != argument(square, Function::mul, 1) || std::ranges::count(axes, 0) > 0)
      return std::nullopt;
    const Found x = centred(deviation, axes);
    const bool is_rms = !x || x != centred(quotient->first, axes);
    if (is_rms && deviation != quotient->first) return std::nullopt;

    const Id source = is_rms ? quotient->first : *x;
    Dims order;
    for (const bool reduced : {false, true}) {
      for (i64 axis = 0; axis < std::ssize(node.shape); ++axis) {
        if ((std::ranges::count(axes, axis) > 0) == reduced) order.push_back(axis);
      }
    }
    merge_names(graph_, node, source);
    Id value = add_simplified(graph_, Permute{order}, {source}, node.name);
    value = graph_.add(LayerNorm{std::ssize(axes), variance->number, is_rms}, {value}, node.name);
    return cast(graph_, add_simplified(graph_, Permute{inverse(order)}, {value}, node.name), node.dtype,
                node.name);
  }

  /// Whether a constant has one value for each index of axis 1, or only one value.
  bool is_channel_constant(Id id) const {
    const Node& node = graph_[id];
    const i64 count = detail::element_count(node.shape);
    return node.is_constant && (count == 1 || (node.shape.size() > 2 && node.shape[1] == count));
  }

  /// The first input of a node of that function, if the second is such a constant.
  Found before_constant(Found id, Function function) const {
    const Found constant = argument(id, function, 1);
    return constant && is_channel_constant(*constant) ? argument(id, function) : std::nullopt;
  }

  /// The norm, if `id` is `group_norm * scale + shift`.
  Found under_affine(Found id) const {
    const Found norm = before_constant(before_constant(id, Function::add), Function::mul);
    return norm && graph_[*norm].as<GroupNorm>() != nullptr && graph_[*norm].shape == graph_[*id].shape
               ? norm
               : std::nullopt;
  }

  Id scale_of(Id affine) const { return graph_[graph_[affine].inputs[0]].inputs[1]; }
  Id shift_of(Id affine) const { return graph_[affine].inputs[1]; }

  Id add_affine(Id norm, Id scale, Id shift, const Node& node) {
    const Id scaled = graph_.add(Pointwise{Function::mul, node.dtype}, {norm, scale}, node.name);
    return graph_.add(Pointwise{Function::add, node.dtype}, {scaled, shift}, node.name);
  }

  /// A constant of each group, repeated for each of the group's channels in `node`.
  Id for_each_channel(Id constant, const Node& node) {
    if (graph_[constant].as<Scalar>() != nullptr) return constant;
    const i64 groups = detail::element_count(graph_[constant].shape);
    Dims shape = node.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = axis == 1 ? node.shape[1] : 1;
    const Id column = add_simplified(graph_, Reshape{{groups, 1}}, {constant}, node.name);
    const Id repeated = add_simplified(graph_, Expand{{groups, node.shape[1] / groups}}, {column}, node.name);
    return add_simplified(graph_, Reshape{shape}, {repeated}, node.name);
  }

  /// An instance norm of `[N, groups, rest]` between two reshapes, which would need a channels-first copy.
  Found group_norm(const Node& reshape) {
    const Id affine = reshape.inputs[0];
    const Node norm = graph_[under_affine(affine).value_or(affine)];
    const Dims& shape = reshape.shape;
    if (norm.as<GroupNorm>() == nullptr || graph_[norm.inputs[0]].as<Reshape>() == nullptr ||
        shape.size() < 3 || shape.size() > 5 || shape[0] != norm.shape[0] || shape[1] % norm.shape[1] != 0) {
      return std::nullopt;
    }
    const Id image = add_simplified(graph_, Reshape{shape}, norm.inputs, norm.name);
    const Id result = graph_.add(norm.operation, {image}, norm.name);
    if (!under_affine(affine)) return result;
    const Id scale = for_each_channel(scale_of(affine), reshape);
    return add_affine(result, scale, for_each_channel(shift_of(affine), reshape), reshape);
  }

  /// Two affine maps after a group norm as one. Its values are of the size of 1, so this loses no precision.
  Found merge_affine(Id id, const Node& node) {
    const Found first = before_constant(before_constant(id, Function::add), Function::mul);
    const Found norm = under_affine(first);
    if (!first || !norm || graph_[*norm].shape != node.shape) return std::nullopt;
    if (graph_[scale_of(id)].as<Scalar>() != nullptr) return std::nullopt;
    const auto combine = [&](Function function, Id a, Id b) {
      return graph_.add(Pointwise{function, DType::f32}, {a, b}, node.name);
    };
    merge_names(graph_, node, *norm);
    const Id scale = combine(Function::mul, scale_of(*first), scale_of(id));
    const Id scaled_shift = combine(Function::mul, shift_of(*first), scale_of(id));
    return add_affine(*norm, scale, combine(Function::add, scaled_shift, shift_of(id)), node);
  }

  Graph& graph_;
};

}  // namespace

Graph match_norms(const Graph& graph) {
  return rebuild(graph, [](Graph& to, const Node& node, Id) { return NormRewriter(to).rewrite(node); });
}

Graph match_sums_of_squares(const Graph& graph) {
  return rebuild(graph, [](Graph& to, const Node& node, Id) {
    const auto* op = node.as<Reduce>();
    if (op == nullptr || (op->reduction != Reduction::sum && op->reduction != Reduction::mean))
      return copy_node(to, node);
    const Matcher matcher(to);
    const Matcher::Found x = matcher.argument(node.inputs[0], Function::mul, 0);
    if (!x || x != matcher.argument(node.inputs[0], Function::mul, 1)) return copy_node(to, node);
    to.merge_name(node.name, to[node.inputs[0]].name);
    const double count = real(detail::element_count(to[*x].shape) / detail::element_count(node.shape));
    const Id sum = to.add(Reduce{op->axes, Reduction::sum_of_squares}, {*x}, node.name);
    if (op->reduction == Reduction::sum) return cast(to, sum, node.dtype, node.name);
    const Id share = to.add(Scalar{1 / count, DType::f32}, {}, node.name);
    return to.add(Pointwise{Function::mul, node.dtype}, {sum, share}, node.name);
  });
}

Graph match_batch_norms(const Graph& graph) {
  return rebuild(graph,
                 [](Graph& to, const Node& node, Id) { return NormRewriter(to).rewrite_batch_norm(node); });
}

}  // namespace kstamp::graph
