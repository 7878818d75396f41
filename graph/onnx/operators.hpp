// The ONNX operators that kstamp translates, and what the translation of one node sees.
#pragma once

#include <span>

#include "graph/onnx/builder.hpp"
#include "graph/onnx/files.hpp"
#include "graph/onnx/model.hpp"

namespace kstamp::graph::onnx {

/// One use of an operator. What breaks ONNX's rules throws `invalid_problem`.
struct Call {
  Builder& builder;
  ExternalFiles& files;
  i64 opset;
  std::span<const AttributeProto> attributes;
  Values inputs{};
  /// For each of the node's results, whether anything reads it.
  std::vector<bool> wanted{};
  /// The results after the first.
  Values more_results{};

  bool has(std::size_t index) const { return index < inputs.size() && inputs[index]; }
  bool wants(std::size_t result) const { return result < wanted.size() && wanted[result]; }
  /// A tensor that must be there.
  const Value& in(std::size_t index) const;
  /// A tensor of f16, bf16 or f32, or a constant of f64.
  const Value& floats(std::size_t index) const;
  /// Checks that the tensors from `first` on have one type.
  void same_types(std::size_t first = 0) const;

  const AttributeProto* find(std::string_view name) const;
  /// With no `fallback` the attribute must be there.
  i64 integer(std::string_view name, std::optional<i64> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, double fallback) const;
  std::string_view string(std::string_view name, std::string_view fallback) const;
  std::optional<List> integers(std::string_view name) const;
  /// An attribute of numbers, as a constant.
  Value constant(const AttributeProto& attribute) const;

  /// Reads an input on the host. A refusal calls it `role`.
  List read_integers(std::size_t index, std::string_view role) const;
  std::vector<double> read_reals(std::size_t index, std::string_view role) const;
  /// As `read_integers`, for the shape of a result. `to_batch` comes in as whether the first number is the
  /// result's first extent, which may follow the batch, and goes out as whether it does.
  List read_shape(std::size_t index, std::string_view role, bool& to_batch) const;
  /// A list that is an attribute in older opsets and an input in newer ones.
  std::optional<List> list(std::string_view name, std::size_t index) const;
};

/// An axis that may count from the end.
i64 axis_in(i64 axis, i64 rank);
/// Different axes, in the order given.
List axes_in(const List& axes, i64 rank);
/// From `first` up to `end`.
List axes_from(i64 first, i64 end);

/// The refusal of a node whose result is still known by its type and shape, so that later nodes can be
/// checked.
class ShapedRefusal : public Error {
 public:
  ShapedRefusal(const std::string& reason, Type result_type, const Dims& result_shape)
      : Error(ErrorKind::unsupported, reason), type(result_type), shape(result_shape) {}

  Type type;
  Dims shape;
};

inline constexpr std::size_t any_number = ~std::size_t{0};

struct Operator {
  std::string_view name;
  std::size_t most_inputs;
  /// Every attribute that is implemented, with spaces between. `mode=a|b` also lists the values that are.
  std::string_view attributes;
  /// Returns the first result.
  Value (*translate)(Call& call);
};

std::span<const Operator> pointwise_operators();
std::span<const Operator> constant_operators();
std::span<const Operator> view_operators();
std::span<const Operator> resample_operators();
std::span<const Operator> layer_operators();
std::span<const Operator> reduction_operators();

std::vector<std::string> operator_names();

/// Throws `unsupported` for an operator, an attribute or an attribute's value that is not implemented.
const Operator& find_operator(std::string_view name, std::span<const AttributeProto> attributes);

/// A value for each of `call.wanted`, or null for some that are not wanted.
Values translate_call(const Operator& op, Call& call);

// What several operators are made of.

Dims without_axes(const Dims& shape, const List& axes);
/// With an extent of 1 at each of `axes`, which are axes of the result and may count from its end.
Dims with_new_axes(const Dims& shape, const List& axes);
Values split_along(Builder& builder, const Value& x, i64 axis, const List& sizes);
/// `x` to a constant power, by multiplications and square roots where the exponent is small.
Value power(Builder& builder, const Value& x, double exponent);
/// One value for each channel, reshaped to broadcast over an image such as `x`.
Value per_channel(Builder& builder, const Value& vector, const Value& x, std::string_view role);

}  // namespace kstamp::graph::onnx
