// A checked descriptor of any op.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kstamp/tensor.hpp"

namespace kstamp {

namespace detail {
class Op;
struct Access;
}  // namespace detail

/// Tile constants by name: `{{"BLOCK_N", 64}}`.
using Tile = std::map<std::string, std::int64_t>;

/// Strides and alignment by argument name; a tensor that is left out is dense and 16-byte aligned.
using TensorLayouts = std::map<std::string, TensorLayout>;

/// One tensor that a plan takes, at the largest size that the plan runs.
struct Argument {
  std::string name{};
  DType dtype = DType::f32;
  Dims shape{};
  Dims strides{};            ///< The strides that the plan was made for.
  Dims preferred_strides{};  ///< Dense, or with a padded pitch where that would let a faster kernel run.
  std::int64_t align = 16;   ///< The address must be a multiple of this many bytes.
  bool is_output = false;
  std::size_t bytes = 0;     ///< What to allocate for `shape` and `strides`.
  bool is_constant = false;  ///< `Plan::prepare` takes it: a convolution's weight.
};

/// Every descriptor converts to a `Problem`; the conversion throws `Error` if the descriptor is wrong.
/// Problems are immutable and cheap to copy.
class Problem {
 public:
  /// Reads one row of a workload file.
  static Problem from_json(std::string_view json);
  /// One line, which `from_json` reads back.
  std::string to_json() const;

  /// `conv`, `embedding_bag`, ...
  std::string_view op() const;
  const std::vector<Argument>& arguments() const;

 private:
  friend struct detail::Access;
  explicit Problem(std::shared_ptr<const detail::Op> op) : op_(std::move(op)) {}

  std::shared_ptr<const detail::Op> op_;
};

}  // namespace kstamp
