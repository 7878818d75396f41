// Most smooth activations are `x * gate(x)`, times a number.
#include <numbers>

#include "graph/passes/matcher.hpp"
#include "graph/passes/passes.hpp"

namespace kstamp::graph {
namespace {

class ActivationMatcher : Matcher {
 public:
  struct Activation {
    Function function;
    Id x;
  };

  explicit ActivationMatcher(const Graph& graph) : Matcher(graph), graph_(graph) {}

  std::optional<Activation> match(Id id) const {
    if (const Found x = beside(id, Function::max, 0)) return {{Function::relu, *x}};
    if (const auto bound = with_number(id, Function::min); bound && bound->number == 6) {
      if (const Found x = argument(bound->value, Function::relu)) return {{Function::relu6, *x}};
    }
    const WithNumber product = unscaled(id);
    if (!is(product.value, Function::mul)) return std::nullopt;
    for (std::size_t side = 0; side < 2; ++side) {
      const WithNumber plain = unscaled(graph_[product.value].inputs[side]);
      const WithNumber gate = unscaled(graph_[product.value].inputs[1 - side]);
      const std::optional<Gate> found = match_gate(gate.value, plain.value);
      if (found && is_close(product.number * plain.number * gate.number, found->factor))
        return found->activation;
    }
    return std::nullopt;
  }

 private:
  /// The activation is `factor * x * gate`.
  struct Gate {
    Activation activation;
    double factor;
  };

  bool is_multiple(Found id, Id x, double factor) const {
    if (!id) return false;
    const WithNumber found = unscaled(*id);
    return found.value == x && is_close(found.number, factor);
  }

  bool is_cube(Id id, Id x) const {
    if (argument(id, Function::pow) == x) return number(argument(id, Function::pow, 1)) == 3;
    const auto is_square = [&](Found square) {
      return argument(square, Function::mul, 0) == x && argument(square, Function::mul, 1) == x;
    };
    const Found a = argument(id, Function::mul, 0);
    const Found b = argument(id, Function::mul, 1);
    return (a == x && is_square(b)) || (b == x && is_square(a));
  }

  /// Whether it is `sqrt(2 / pi) * (x + 0.044715 * x^3)`.
  bool is_gelu_polynomial(Found id, Id x) const {
    if (!id) return false;
    const WithNumber sum = unscaled(*id);
    for (std::size_t side = 0; side < 2; ++side) {
      if (argument(sum.value, Function::add, side) != x) continue;
      const WithNumber cubic = unscaled(graph_[sum.value].inputs[1 - side]);
      return is_cube(cubic.value, x) && is_close(cubic.number, 0.044715) &&
             is_close(sum.number, std::sqrt(2 / std::numbers::pi));
    }
    return false;
  }

  std::optional<Gate> match_gate(Id gate, Id x) const {
    if (argument(gate, Function::sigmoid) == x) return {{{Function::silu, x}, 1}};
    if (argument(argument(gate, Function::tanh), Function::softplus) == x) return {{{Function::mish, x}, 1}};
    const Found curve = beside(gate, Function::add, 1);
    if (is_multiple(argument(curve, Function::erf), x, 1 / std::numbers::sqrt2))
      return {{{Function::gelu, x}, 0.5}};
    if (is_gelu_polynomial(argument(curve, Function::tanh), x)) return {{{Function::gelu_tanh, x}, 0.5}};
    if (beside(argument(gate, Function::relu6), Function::add, 3) == x)
      return {{{Function::hardswish, x}, 1.0 / 6}};
    const Found ramp = argument(beside(gate, Function::min, 1), Function::relu);
    if (is_multiple(beside(ramp, Function::add, 0.5), x, 1.0 / 6)) return {{{Function::hardswish, x}, 1}};
    return std::nullopt;
  }

  const Graph& graph_;
};

}  // namespace

Graph match_activations(const Graph& graph) {
  return rebuild(graph, [](Graph& to, const Node& node, Id) {
    const Id plain = copy_node(to, node);
    if (node.dtype == DType::f64) return plain;  // Its constants would have to match in every digit.
    const auto found = ActivationMatcher(to).match(plain);
    if (!found || to[found->x].as<Scalar>() != nullptr) return plain;
    merge_names(to, node, found->x);
    return to.add(Pointwise{found->function, node.dtype}, {found->x}, node.name);
  });
}

}  // namespace kstamp::graph
