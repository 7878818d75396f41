// Embedding bags of many tables in one launch, with their results side by side, and their gradients.
// docs/embedding_tables.md is the reference.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kstamp/embedding_bag.hpp"

namespace kstamp {

/// In one plan. Further plans can write further columns of the same output.
inline constexpr std::size_t max_embedding_tables = 32;

/// Each list has a value for every table, or one for all. `num_bags` and `total_indices` are upper bounds.
struct EmbeddingTablesDescriptor {
  DType dtype = DType::f32;
  DType index = DType::i64;
  std::optional<DType> offset{};         ///< Default: as `index`.
  std::optional<std::int64_t> tables{};  ///< Default: the length of the longest list.
  std::vector<std::int64_t> num_embeddings{};
  std::vector<std::int64_t> embedding_dim{};
  std::int64_t num_bags = 0;                  ///< Of each table.
  std::vector<std::int64_t> total_indices{};  ///< Of the tables that take offsets.
  /// Above 0, all of the table's bags have this length, and it takes no offsets. Default: 0.
  std::vector<std::int64_t> bag_length{};
  BagMode mode = BagMode::sum;
  std::vector<std::optional<std::int64_t>> padding_idx{};
  bool per_sample_weights = false;  ///< With `sum` only.
  bool include_last_offset = false;
  OutOfRange out_of_range = OutOfRange::skip;
  std::string strategy{};   ///< Forces a kernel family.
  Tile tile{};              ///< Pins tile constants.
  TensorLayouts tensors{};  ///< The tensors of table 3 are named `table3`, `indices3` and so on.

  operator Problem() const;
};

struct EmbeddingTablesArguments {
  struct Table {
    Tensor table{};               ///< `[num_embeddings, embedding_dim]`.
    Tensor indices{};             ///< `[total_indices]`, or `[num_bags, bag_length]`.
    Tensor offsets{};             ///< `[num_bags]`, or `[num_bags + 1]` with the last included.
    Tensor per_sample_weights{};  ///< As `indices`, of the table's type.
  };

  std::array<Table, max_embedding_tables> tables{};
  Tensor output{};  ///< `[num_bags, the sum of embedding_dim]`.

  std::array<const Tensor*, 4 * max_embedding_tables + 1> slots() const {
    std::array<const Tensor*, 4 * max_embedding_tables + 1> all{};
    std::size_t next = 0;
    for (const Table& each : tables) {
      for (const Tensor* tensor : {&each.table, &each.indices, &each.offsets, &each.per_sample_weights})
        all[next++] = tensor;
    }
    all[next] = &output;
    return all;
  }
};

using EmbeddingTablesPlan = OpPlan<EmbeddingTablesDescriptor, EmbeddingTablesArguments>;

/// The gradients of the tables that have the same fields.
struct EmbeddingTablesBackwardDescriptor {
  DType dtype = DType::f32;
  DType index = DType::i64;
  std::optional<DType> offset{};
  std::optional<std::int64_t> tables{};
  std::vector<std::int64_t> num_embeddings{};
  std::vector<std::int64_t> embedding_dim{};
  std::int64_t num_bags = 0;
  std::vector<std::int64_t> total_indices{};
  std::vector<std::int64_t> bag_length{};
  BagMode mode = BagMode::sum;  ///< `sum` or `mean`.
  std::vector<std::optional<std::int64_t>> padding_idx{};
  bool per_sample_weights = false;
  bool include_last_offset = false;
  bool grad_table = true;
  bool grad_per_sample_weights = false;  ///< Needs `per_sample_weights`.
  bool sparse = false;                   ///< Each `grad_table` holds only the rows that were read.
  std::string strategy{};
  Tile tile{};
  TensorLayouts tensors{};

  operator Problem() const;
};

/// Each table's tensors are as in `EmbeddingBagBackwardArguments`.
struct EmbeddingTablesBackwardArguments {
  struct Table {
    Tensor indices{};
    Tensor offsets{};
    Tensor per_sample_weights{};
    Tensor table{};  ///< With `grad_per_sample_weights` only.
    Tensor grad_table{};
    Tensor grad_per_sample_weights{};
    Tensor grad_rows{};  ///< With `sparse` only.
  };

  Tensor grad_output{};
  std::array<Table, max_embedding_tables> tables{};
  Tensor grad_count{};  ///< With `sparse` only: i64, for each table how many rows were read.

  std::array<const Tensor*, 7 * max_embedding_tables + 2> slots() const {
    std::array<const Tensor*, 7 * max_embedding_tables + 2> all{&grad_output};
    std::size_t next = 1;
    for (const Table& each : tables) {
      for (const Tensor* tensor : {&each.indices, &each.offsets, &each.per_sample_weights, &each.table,
                                   &each.grad_table, &each.grad_per_sample_weights, &each.grad_rows})
        all[next++] = tensor;
    }
    all[next] = &grad_count;
    return all;
  }
};

using EmbeddingTablesBackwardPlan =
    OpPlan<EmbeddingTablesBackwardDescriptor, EmbeddingTablesBackwardArguments>;

}  // namespace kstamp
