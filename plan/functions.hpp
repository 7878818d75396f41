// The built-in functions of an expression, which are also the steps of an epilogue.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "kstamp/epilogue.hpp"

namespace kstamp::detail {

/// A function of `x`, and of up to two more arguments `a` and `b`: either tensors or constants.
struct Function {
  /// The name, broadcast and type that a tensor argument has in an epilogue, unless the descriptor sets
  /// others.
  struct DefaultTensor {
    std::string_view name;
    Broadcast broadcast;
    bool has_accumulator_type = false;  ///< Otherwise it has the input's type.
  };

  std::string_view name;
  /// A CUDA expression of type `X`. It may call templates/expression/functions.cuh.
  std::string_view code;
  /// For cost models: 0 for an instruction or two, 1 for a logistic function, 2 for more.
  int transcendental_cost = 0;
  std::vector<DefaultTensor> tensors{};
  std::size_t constants = 0;
  std::optional<double> default_constant{};  ///< What the bare name means in a workload row.
  /// If set, `a` and `b` are these expressions, in the tensors' default names and the constant `c`.
  std::vector<std::string_view> derived{};
};

std::span<const Function> functions();

/// Null if no function has that name.
const Function* find_function(std::string_view name);

}  // namespace kstamp::detail
