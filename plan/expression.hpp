// An elementwise function of a kernel's own value and any number of tensors, each with its own broadcast and
// type. The kernel's value is the accumulator in an epilogue; in a prologue it is a loaded input.
// templates/expression/ is the device side.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "jit/stamp.hpp"
#include "plan/functions.hpp"

namespace kstamp::detail {

struct ExpressionOperand {
  std::string name;
  Broadcast broadcast;
  DType dtype;

  /// Whether it differs between the pixels or images of one channel. Kernels load such a pixel operand with
  /// each result, and a channel operand once for many.
  bool is_pixel_operand() const { return broadcast >= Broadcast::image_channel; }
};

/// A list of nodes, each a function of earlier values. The last value is the result.
class Expression {
 public:
  /// 0 is the kernel's own value. The operands follow, and then the nodes' results.
  using Value = std::size_t;
  static constexpr Value input = 0;

  /// With no node, it returns its input.
  Expression() = default;
  explicit Expression(std::vector<ExpressionOperand> operands);

  /// The operand of that name, which must exist.
  Value operand(std::string_view name) const;
  /// Adds a node. `arguments` are `x`, then the function's tensors.
  Value call(const Function& function, std::vector<Value> arguments, std::span<const double> constants);
  /// Adds a node of the user's own CUDA code, in `x` and the operands of those names.
  Value call_code(std::string code, Value x, std::vector<std::string> operand_names);

  /// Channel operands first, then those of an image and channel, then those of an element.
  const std::vector<ExpressionOperand>& operands() const { return operands_; }
  std::size_t channel_operands() const { return channel_operands_; }
  std::size_t pixel_operands() const { return operands_.size() - channel_operands_; }
  /// What a convolution holds for each channel: the channel operands that it needs with each result, and what
  /// it works out from the others as it loads them.
  std::size_t channel_value_count() const { return channel_value_count_; }
  /// The values that a kernel has room for, for each channel: `ChannelValues::LANES` on the device.
  std::size_t channel_lanes() const;
  /// Where an operand starts among the kernel's `OperandWord`s. For `operands().size()`, their number.
  std::size_t first_word(std::size_t operand) const;

  // For cost models.
  /// Of those that run for each result.
  std::size_t node_count() const;
  std::size_t transcendental_nodes() const;
  int transcendental_cost() const;

  /// Appends the constant PREFIX, whose `apply<X, FAST>` takes `x` and then the value of each operand.
  void stamp_code(std::string_view prefix, std::vector<jit::Constant>& constants) const;
  /// Appends the constants PREFIX (the code), PREFIX_CHANNEL_OPERANDS, PREFIX_PIXEL_OPERANDS and
  /// PREFIX_WORDS. `strides` has each operand's `Strides<...>` of templates/common/strides.cuh.
  void stamp(std::string_view prefix, DType accumulator, std::span<const std::string> strides,
             std::vector<jit::Constant>& constants) const;

 private:
  struct Node {
    jit::Expression code;
    std::vector<Value> arguments;
    int transcendental_cost = 0;
    bool is_per_channel = false;  ///< It reads channel operands alone.
  };

  Value add(Node node);
  std::vector<Value> channel_values() const;
  Value result_of(std::size_t node) const { return 1 + operands_.size() + node; }
  /// Appends each node's code, and PREFIX, which takes `given` after `x` and computes the other nodes.
  void stamp_nodes(std::string_view prefix, const std::vector<Value>& given,
                   std::vector<jit::Constant>& constants) const;

  std::vector<ExpressionOperand> operands_;
  std::size_t channel_operands_ = 0;
  std::size_t channel_value_count_ = 0;
  std::vector<Node> nodes_;
};

}  // namespace kstamp::detail
