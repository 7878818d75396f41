// What a name in a model stands for while it is translated: a node of the graph, numbers on the host, or
// both.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "graph/graph.hpp"
#include "graph/onnx/types.hpp"

namespace kstamp::graph::onnx {

/// How a number on the host would change with a smaller batch.
enum class BatchUse {
  none,
  multiple,  ///< It is the batch times a positive integer.
  other,
};

struct Number {
  Real value = 0;
  BatchUse batch = BatchUse::none;
};
using Numbers = std::vector<Number>;

struct ValueState;
/// Null for an optional input that is left out.
using Value = std::shared_ptr<const ValueState>;
using Values = std::vector<Value>;

struct ValueState {
  Type type{};  ///< The node of a boolean holds 1 and 0 as floats.
  Dims shape{};
  /// The elements of a constant, in one of two forms.
  std::shared_ptr<const std::byte> bytes{};
  std::shared_ptr<const Numbers> numbers{};
  /// The replaceable weights that those elements come from. While there are any, kernels must read `node`.
  std::vector<std::shared_ptr<const std::string>> weights{};
  /// A constant gets its node when a kernel first needs it.
  mutable std::optional<Id> node{};
  bool follows_batch = false;     ///< Its first extent may shrink with the batch.
  std::optional<Values> items{};  ///< It is a sequence of tensors, and has nothing else.
  Value logit{};                  ///< It is the sigmoid of this value, perhaps reshaped since.

  i64 rank() const { return static_cast<i64>(shape.size()); }
  i64 extent(i64 axis) const { return shape[static_cast<std::size_t>(axis)]; }
  i64 count() const;
  bool is_known() const { return bytes || numbers; }
  /// Known, and the same whatever weights are replaced.
  bool is_fixed() const { return is_known() && weights.empty(); }
};

/// Throws `invalid_problem`, for a node that breaks ONNX's rules.
template <class... Args>
void expect(bool holds, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!holds) fail(ErrorKind::invalid_problem, format, args...);
}

/// Throws `unsupported`, for a valid node that kstamp cannot compile.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> format, const Args&... args) {
  fail(ErrorKind::unsupported, format, args...);
}

/// A shape, or another list with a value for every axis, that may have too many axes.
using List = std::vector<i64>;

inline List list_of(const Dims& dims) { return {dims.begin(), dims.end()}; }
/// Throws `unsupported` for more than `Dims::max_rank` values.
Dims dims_of(const List& list);
Dims filled(i64 rank, i64 value);
/// Throws for a negative extent, and for more than 2^48 elements.
i64 count_of(const Dims& shape);
/// With extents of 1 in front.
Dims with_rank(const Dims& shape, i64 rank);
/// As in NumPy.
Dims broadcast(const Dims& a, const Dims& b);

}  // namespace kstamp::graph::onnx
