// The CUDA expressions in a custom row's grid, block, shapes and constraints, worked out on the host.
#pragma once

#include <string>
#include <variant>

#include "base/integer.hpp"
#include "kstamp/tune.hpp"

namespace kstamp::detail::custom {

using Number = std::variant<i64, double>;

/// C's operators on 64-bit integers and doubles, with `min`, `max`, `ceil_div` and `sizeof`. Each member
/// throws a `FieldError`, also where C would overflow or divide by zero.
struct Formula {
  std::string field{};  ///< Of the row, for errors.
  std::string code{};

  /// Only its syntax and its names.
  void check(const TuneValues& names) const;
  Number number(const TuneValues& names) const;
  i64 integer(const TuneValues& names) const;
  bool holds(const TuneValues& names) const;
};

inline double as_double(const Number& number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

}  // namespace kstamp::detail::custom
