// Sums, means or maxima over bags of a table's rows, and their gradients. docs/embedding_bag.md is the
// reference.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "kstamp/plan.hpp"

namespace kstamp {

enum class BagMode { sum, mean, max };

/// The type of the offsets. `none` is the plain lookup: there are no offsets, and each index is a bag.
enum class BagOffset { i32, i64, none };

/// What an index that names no row of the table does. `trap` is a device-side assertion, as in PyTorch.
enum class OutOfRange { skip, trap };

/// `num_embeddings`, `num_bags` and `total_indices` are upper bounds: the plan runs any smaller size too.
struct EmbeddingBagDescriptor {
  DType dtype = DType::f32;
  DType index = DType::i64;
  std::optional<BagOffset> offset{};  ///< Default: as `index`.
  std::int64_t num_embeddings = 0;
  std::int64_t embedding_dim = 0;
  std::int64_t num_bags = 0;
  std::int64_t total_indices = 0;  ///< Equal to `num_bags` in a plain lookup.
  BagMode mode = BagMode::sum;
  /// A row that is skipped. A negative one counts back from the end of each call's table.
  std::optional<std::int64_t> padding_idx{};
  bool per_sample_weights = false;   ///< With `sum` only.
  bool include_last_offset = false;  ///< One more offset ends the last bag.
  bool argmax = false;               ///< With `max` only.
  OutOfRange out_of_range = OutOfRange::skip;
  std::string strategy{};  ///< Forces a kernel family.
  Tile tile{};             ///< Pins tile constants.
  TensorLayouts tensors{};

  operator Problem() const;
};

/// Give exactly the tensors that the descriptor calls for.
struct EmbeddingBagArguments {
  Tensor table{};               ///< `[num_embeddings, embedding_dim]`.
  Tensor indices{};             ///< `[total_indices]`.
  Tensor offsets{};             ///< `[num_bags]`, or `[num_bags + 1]` with the last included.
  Tensor per_sample_weights{};  ///< `[total_indices]`, of the table's type.
  Tensor output{};              ///< `[num_bags, embedding_dim]`.
  Tensor argmax{};              ///< The output's shape and the indices' type: the winning row, or -1.

  std::array<const Tensor*, 6> slots() const {
    return {&table, &indices, &offsets, &per_sample_weights, &output, &argmax};
  }
};

using EmbeddingBagPlan = OpPlan<EmbeddingBagDescriptor, EmbeddingBagArguments>;

/// The gradients of the embedding bag that has the same fields.
struct EmbeddingBagBackwardDescriptor {
  DType dtype = DType::f32;
  DType index = DType::i64;
  std::optional<BagOffset> offset{};
  std::int64_t num_embeddings = 0;
  std::int64_t embedding_dim = 0;
  std::int64_t num_bags = 0;
  std::int64_t total_indices = 0;
  BagMode mode = BagMode::sum;
  std::optional<std::int64_t> padding_idx{};
  bool per_sample_weights = false;
  bool include_last_offset = false;
  bool argmax = false;  ///< Changes nothing: `max` always takes the tensor.
  bool grad_table = true;
  bool grad_per_sample_weights = false;  ///< Needs `per_sample_weights`.
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};
  bool sparse = false;  ///< `grad_table` holds only the rows that were read. Not with `max`.

  operator Problem() const;
};

/// Give exactly the tensors that the descriptor calls for. A gradient has the shape and type of its tensor.
struct EmbeddingBagBackwardArguments {
  Tensor grad_output{};
  Tensor indices{};
  Tensor offsets{};
  Tensor per_sample_weights{};
  Tensor argmax{};  ///< With `max` only: what the forward plan wrote.
  Tensor table{};   ///< With `grad_per_sample_weights` only.
  /// Wholly overwritten. With `sparse`, it has `min(num_embeddings, total_indices)` rows.
  Tensor grad_table{};
  Tensor grad_per_sample_weights{};
  Tensor grad_rows{};   ///< With `sparse` only: i64, the table's row for each row of `grad_table`, or -1.
  Tensor grad_count{};  ///< With `sparse` only: i64 `[1]`, how many rows were read.

  std::array<const Tensor*, 10> slots() const {
    return {&grad_output, &indices,   &offsets,    &per_sample_weights,
            &argmax,      &table,     &grad_table, &grad_per_sample_weights,
            &grad_rows,   &grad_count};
  }
};

using EmbeddingBagBackwardPlan = OpPlan<EmbeddingBagBackwardDescriptor, EmbeddingBagBackwardArguments>;

}  // namespace kstamp
