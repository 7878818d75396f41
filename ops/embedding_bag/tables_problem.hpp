// What many tables and their gradient share: the fields and their checks, the sizes and the operands.
#pragma once

#include "kstamp/embedding_tables.hpp"
#include "ops/embedding_bag/problem.hpp"

namespace kstamp::detail {

/// All but `out_of_range` and the fields that every op has.
void list_tables_fields(Fields& fields, EmbeddingTablesDescriptor& tables);

class TablesProblem : public Op {
 public:
  /// The sizes. Each table's `total_indices` follows, from `first_total` on.
  enum Size { num_bags, offset_count, first_total };

  /// Each table as a problem of its own, in which bags of one length have offsets too.
  const std::vector<EmbeddingBagDescriptor>& tables() const { return bags_; }
  /// Of the output.
  i64 width() const { return width_; }

  Sku sku() const override;
  void derive(Sizes& sizes) const override;
  Sample sample(std::size_t slot, const Sizes& sizes, std::uint64_t seed) const override;

  TableList operands(const Call& call) const;

 protected:
  /// Where an op has its tensors. Those of table `t` are `per_table * t` slots after those of the first.
  struct SlotOrder {
    std::size_t output;
    std::size_t per_table;
    std::size_t table;
    std::size_t indices;
    std::size_t offsets;
    std::size_t weights;
  };

  TablesProblem(EmbeddingTablesDescriptor descriptor, const SlotOrder& order);

  /// Adds `name` with the table's number after it. The slot is unused past the last table.
  void add_for(std::size_t table, bool used, std::string_view name, Signature::Role role, DType dtype,
               const std::vector<Axis>& shape);
  /// Adds the table's indices, offsets and weights.
  void add_bags(std::size_t table);
  void finish_signature();

  // Both are empty past the last table.
  std::vector<Axis> table_shape(std::size_t table) const;
  std::vector<Axis> indices_shape(std::size_t table) const;

  /// `slot` is that of the first table. Null where the problem does not take it.
  TableTensor tensor_in(const Call& call, std::size_t slot, std::size_t table) const;
  /// As `vector_of`, for that slot of every table.
  i64 common_vector(std::size_t slot, i64 limit) const;
  /// Of all arguments, where a table counts only as far as it can be read.
  double bytes_moved() const;
  /// The elements of the rows that the indices name.
  double terms() const;

  /// With `offset` and `tables` filled in, and one value in each list whose values are all equal.
  EmbeddingTablesDescriptor descriptor_;
  std::vector<EmbeddingBagDescriptor> bags_;

 private:
  SlotOrder order_;
  i64 width_ = 0;
  TableList list_{};  ///< All that is the same in every call.
};

}  // namespace kstamp::detail
