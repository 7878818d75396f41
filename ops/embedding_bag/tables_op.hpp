// Checked embedding bags of many tables, and their strategy.
#pragma once

#include "ops/embedding_bag/rows.hpp"
#include "ops/embedding_bag/tables_problem.hpp"

namespace kstamp::detail {

class TablesOp final : public TablesProblem {
 public:
  /// Those of the first table, and then how many each table has.
  enum SlotName { table, indices, offsets, per_sample_weights, per_table };
  static constexpr std::size_t output = per_table * max_embedding_tables;

  explicit TablesOp(EmbeddingTablesDescriptor descriptor);

  /// Those that suit every table.
  RowVectors vectors() const;

  std::string_view name() const override { return "embedding_tables"; }
  void write(Fields& fields) const override;
  std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const override;
  Work work() const override;
  Launch reference(const PrecisionGuarantee& precision) const override;
};

std::unique_ptr<Strategy> segmented_strategy(const TablesOp& op, const Target& target);

}  // namespace kstamp::detail
