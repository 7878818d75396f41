// The checked gradient of an embedding bag, and its strategies.
#pragma once

#include "ops/embedding_bag/problem.hpp"

namespace kstamp::detail {

/// `descriptor()` is the forward problem's, with the gradient's `strategy`, `tile` and `tensors`.
class BagBackwardOp final : public BagProblem {
 public:
  enum SlotName {
    grad_output,
    indices,
    offsets,
    per_sample_weights,
    argmax,
    table,
    grad_table,
    grad_per_sample_weights
  };

  /// The gradients that are wanted.
  struct Wanted {
    bool table = true;
    bool weights = false;
  };

  BagBackwardOp(EmbeddingBagDescriptor forward, Wanted wanted);

  Wanted wanted() const { return wanted_; }
  BagOperands operands(const Call& call) const;
  BagGradients gradients(const Call& call) const;

  std::string_view name() const override { return "embedding_bag_backward"; }
  void write(Fields& fields) const override;
  std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const override;
  Work work() const override;
  Sample sample(std::size_t slot, const Sizes& sizes, std::uint64_t seed) const override;
  Launch reference(const PrecisionGuarantee& precision) const override;

 private:
  std::vector<double> draw_indices(const Sizes& sizes, std::uint64_t seed) const;
  std::vector<double> draw_winners(const Sizes& sizes, std::uint64_t seed) const;

  Wanted wanted_;
};

std::unique_ptr<Strategy> sorted_strategy(const BagBackwardOp& op, const Target& target);
std::unique_ptr<Strategy> binned_strategy(const BagBackwardOp& op, const Target& target);

}  // namespace kstamp::detail
