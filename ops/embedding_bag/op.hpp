// A checked embedding bag, and its strategies.
#pragma once

#include "ops/embedding_bag/problem.hpp"

namespace kstamp::detail {

class BagOp final : public BagProblem {
 public:
  enum SlotName { table, indices, offsets, per_sample_weights, output, argmax };

  explicit BagOp(EmbeddingBagDescriptor descriptor);

  BagOperands operands(const Call& call) const;

  std::string_view name() const override { return "embedding_bag"; }
  void write(Fields& fields) const override;
  std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const override;
  Work work() const override;
  Sample sample(std::size_t slot, const Sizes& sizes, std::uint64_t seed) const override;
  Launch reference(const PrecisionGuarantee& precision) const override;
};

std::unique_ptr<Strategy> lookup_strategy(const BagOp& op, const Target& target);
std::unique_ptr<Strategy> segmented_strategy(const BagOp& op, const Target& target);

}  // namespace kstamp::detail
