// The checked gradient of an embedding bag, and its strategies.
#pragma once

#include "ops/embedding_bag/gradient.hpp"

namespace kstamp::detail {

/// `descriptor()` is the forward problem's, with the gradient's `strategy`, `tile` and `tensors`.
class BagBackwardOp final : public BagProblem, public BagGradient {
 public:
  enum SlotName {
    grad_output,
    indices,
    offsets,
    per_sample_weights,
    argmax,
    table,
    grad_table,
    grad_per_sample_weights,
    grad_rows,
    grad_count
  };

  BagBackwardOp(EmbeddingBagDescriptor forward, WantedGradients wanted);

  BagOperands operands(const Call& call) const;
  BagTensor table_gradient(const Call& call) const { return tensor_in(call, grad_table); }

  std::span<const EmbeddingBagDescriptor> bags() const override { return {&descriptor_, 1}; }
  bool is_list() const override { return false; }
  WantedGradients wanted() const override { return wanted_; }
  i64 vector_in(Matrix matrix, i64 limit) const override;
  Extents extents(const Call& call, std::size_t table) const override;
  void pass_tables(const Call& call, Written written, Binding& binding) const override;
  BagTensor row_counts(const Call& call) const override { return tensor_in(call, grad_count); }

  void derive(Sizes& sizes) const override;
  std::string_view name() const override { return "embedding_bag_backward"; }
  void write(Fields& fields) const override;
  std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const override;
  Work work() const override;
  Sample sample(std::size_t slot, const Sizes& sizes, std::uint64_t seed) const override;
  Launch reference(const PrecisionGuarantee& precision) const override;

 private:
  /// The size that is the number of rows in a sparse `grad_table`.
  static constexpr int sparse_rows = offset_count + 1;

  std::vector<double> draw_indices(const Sizes& sizes, std::uint64_t seed) const;
  std::vector<double> draw_winners(const Sizes& sizes, std::uint64_t seed) const;

  WantedGradients wanted_;
};

std::unique_ptr<Strategy> binned_strategy(const BagBackwardOp& op, const Target& target);

}  // namespace kstamp::detail
