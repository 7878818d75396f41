// The checked gradient of many tables.
#pragma once

#include "ops/embedding_bag/gradient.hpp"
#include "ops/embedding_bag/tables_problem.hpp"

namespace kstamp::detail {

class TablesBackwardOp final : public TablesProblem, public BagGradient {
 public:
  /// After `grad_output`, those of the first table.
  enum SlotName {
    grad_output,
    indices,
    offsets,
    per_sample_weights,
    table,
    grad_table,
    grad_per_sample_weights,
    grad_rows
  };
  static constexpr std::size_t per_table = grad_rows;
  static constexpr std::size_t grad_count = 1 + per_table * max_embedding_tables;

  /// `forward` has the gradient's `strategy`, `tile` and `tensors`.
  TablesBackwardOp(EmbeddingTablesDescriptor forward, WantedGradients wanted);

  std::span<const EmbeddingBagDescriptor> bags() const override { return bags_; }
  bool is_list() const override { return true; }
  WantedGradients wanted() const override { return wanted_; }
  i64 vector_in(Matrix matrix, i64 limit) const override;
  Extents extents(const Call& call, std::size_t each) const override;
  void pass_tables(const Call& call, Written written, Binding& binding) const override;
  BagTensor row_counts(const Call& call) const override;

  std::string_view name() const override { return "embedding_tables_backward"; }
  void write(Fields& fields) const override;
  void derive(Sizes& sizes) const override;
  std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const override;
  Work work() const override;
  Launch reference(const PrecisionGuarantee& precision) const override;

 private:
  /// The size that is the number of rows in a table's sparse gradient.
  std::size_t sparse_rows(std::size_t each) const { return first_total + bags_.size() + each; }

  WantedGradients wanted_;
};

}  // namespace kstamp::detail
