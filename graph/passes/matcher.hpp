// Questions about the pointwise nodes behind a value, for the passes that match patterns.
#pragma once

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/graph.hpp"

namespace kstamp::graph {

/// Each function takes what another returned, and answers nothing where that was nothing.
class Matcher {
 public:
  using Found = std::optional<Id>;
  /// A value and a number that was added to it, that it was multiplied by, and so on.
  struct WithNumber {
    Id value;
    double number;
  };

  explicit Matcher(const Graph& graph) : graph_(graph) {}

  bool is(Found id, Function function) const {
    const Pointwise* op = id ? graph_[*id].as<Pointwise>() : nullptr;
    return op != nullptr && op->function == function;
  }

  /// The `index`-th input of a node of that function.
  Found argument(Found id, Function function, std::size_t index = 0) const {
    return id && is(id, function) ? Found(graph_[*id].inputs[index]) : std::nullopt;
  }

  std::optional<double> number(Found id) const {
    const Scalar* scalar = id ? graph_[*id].as<Scalar>() : nullptr;
    if (scalar == nullptr) return std::nullopt;
    // A model stores 1/6 or the root of 2 in its own type.
    const double precision = scalar->dtype == DType::bf16  ? 0x1p-7
                             : scalar->dtype == DType::f16 ? 0x1p-10
                                                           : 0;
    tolerance_ = std::max(tolerance_, precision);
    return scalar->value;
  }

  /// The inputs of a commutative function of a value and a number.
  std::optional<WithNumber> with_number(Found id, Function function) const {
    for (std::size_t side = 0; side < 2; ++side) {
      const Found other = argument(id, function, 1 - side);
      if (const auto value = number(argument(id, function, side)); value && other) return {{*other, *value}};
    }
    return std::nullopt;
  }

  /// The other input of a commutative function, if one is `wanted`.
  Found beside(Found id, Function function, double wanted) const {
    const auto found = with_number(id, function);
    return found && found->number == wanted ? Found(found->value) : std::nullopt;
  }

  /// The value without the last few multiplications and divisions by numbers, and their product.
  WithNumber unscaled(Id id) const {
    constexpr int most_factors = 4;
    WithNumber result{id, 1};
    for (int i = 0; i < most_factors; ++i) {
      if (const auto product = with_number(result.value, Function::mul)) {
        result = {product->value, result.number * product->number};
      } else if (const auto divisor = number(argument(result.value, Function::div, 1))) {
        result = {graph_[result.value].inputs[0], result.number / *divisor};
      }
    }
    return result;
  }

  /// Whether a number that was read is `wanted`, to the precision of its type. Every type holds halves
  /// exactly.
  bool is_close(double number, double wanted) const {
    const bool is_exact = 2 * wanted == std::round(2 * wanted);
    return std::abs(number - wanted) <= (is_exact ? 0 : tolerance_ * std::abs(wanted));
  }

 private:
  const Graph& graph_;
  mutable double tolerance_ = 0x1p-22;
};

/// Records that `node`, and the nodes between it and `source`, have become one.
inline void merge_names(Graph& graph, const Node& node, Id source) {
  std::set<Id> between;
  for (std::vector<Id> open = node.inputs; !open.empty();) {
    const Id id = open.back();
    open.pop_back();
    if (id <= source || graph[id].is_constant || !between.insert(id).second) continue;
    open.insert(open.end(), graph[id].inputs.begin(), graph[id].inputs.end());
  }
  for (const Id id : between) graph.merge_name(node.name, graph[id].name);
}

}  // namespace kstamp::graph
