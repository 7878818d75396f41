// The few operations that every ONNX operator is written in. Each computes on the host where its inputs are
// small constants, and otherwise adds to the graph.
#pragma once

#include <functional>
#include <set>
#include <string_view>

#include "graph/onnx/host.hpp"
#include "graph/onnx/value.hpp"

namespace kstamp::graph::onnx {

/// An input of `Builder::apply`: a value, or a number of the other inputs' type.
struct Operand {
  Operand(Value given) : value(std::move(given)) {}
  Operand(double given) : literal(given) {}

  Value value{};
  double literal = 0;
};

/// `count` indices along an axis. The step may be negative or 0.
struct Range {
  i64 start = 0, step = 1, count = 0;
};

class Builder {
 public:
  const Graph& graph() const { return graph_; }

  /// Names the nodes that follow.
  void set_name(std::string_view name);
  /// Runs `change`, and takes back all that it did if it throws.
  void atomically(const std::function<void()>& change);
  /// Counts work on the host against `max_host_work`.
  void spend(i64 work);
  bool is_exhausted() const;

  // Sources and outputs.

  Value input(std::string_view name, Type type, const Dims& shape);
  /// Floats of rank 1 or more can be replaced. Any other weight is compiled in.
  Value weight(std::string_view name, Type type, const Dims& shape, std::shared_ptr<const std::byte> bytes);
  static Value constant(Type type, const Dims& shape, std::shared_ptr<const std::byte> bytes);
  static Value constant(Type type, const Dims& shape, Numbers numbers);
  static Value sequence(Values items);
  void output(std::string_view name, const Value& value);

  // Reading on the host.

  /// The elements of a constant, whose weights are then compiled in. A refusal calls it `role`. The caller
  /// answers for the numbers that come from the batch.
  Numbers read(const Value& value, std::string_view role);
  /// Records that the graph depends on the batch's value, if this number does.
  void depend_on(const Number& number);
  /// The extents of a value, as `Shape` gives them.
  Numbers extents(const Value& value);
  i64 batch() const { return batch_; }
  /// Whether the model names its batch, so that a number in it is never the batch, even where they are equal.
  bool has_symbolic_batch = false;

  // Operations.

  /// Adds a node that is never computed on the host. Its type is that of its first input.
  Value add(Operation operation, const Values& inputs);
  /// The inputs broadcast. By default the result has the type of the first that is a value, or for `where`
  /// the first after the condition; a comparison gives a boolean.
  Value apply(Function function, const std::vector<Operand>& operands, std::optional<Type> type = {});
  Value cast(const Value& x, Type type);
  Value reshape(const Value& x, const Dims& shape);
  Value permute(const Value& x, const Dims& order);
  /// Takes a range for every axis.
  Value slice(const Value& x, const std::vector<Range>& ranges);
  Value slice(const Value& x, i64 axis, const Range& range);
  /// `to_batch` says that the first extent of `shape` follows the batch.
  Value expand(const Value& x, const Dims& shape, bool to_batch = false);
  Value resample(const Value& x, const Resample& resample);
  /// The result has `x`'s rank. The indices lie inside the axis.
  Value gather(const Value& x, i64 axis, const List& indices);
  Value concat(const Values& parts, i64 axis);

 private:
  using Fold = std::function<Numbers()>;
  using Emit = std::function<Id()>;

  /// The result of an operation, which `fold` computes on the host and `emit` adds to the graph.
  Value make(Type type, const Dims& shape, const Values& inputs, const Fold& fold, const Emit& emit);
  Numbers elements(const Value& value);
  Id node_of(const Value& value);
  Id add_node(Operation operation, std::vector<Id> inputs, std::string_view name);
  Id add_pointwise(Function function, const Values& inputs, const Dims& shape, std::optional<DType> dtype);
  void compile_in(const std::string& weight);

  Graph graph_;
  std::string name_;
  i64 batch_ = 0;  ///< 0 before the first input.
  i64 work_ = 0;
  std::set<std::string, std::less<>> compiled_, output_names_;
  Values placed_;  ///< The constants that have been given a node, in order.
};

}  // namespace kstamp::graph::onnx
