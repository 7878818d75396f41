// What `reduce`, `softmax`, `group_norm` and `layer_norm` share as ops.
#pragma once

#include "ops/reduce/geometry.hpp"
#include "plan/op.hpp"

namespace kstamp::detail::reduce {

/// All but the descriptor's own fields.
class ReductionOp : public Op {
 public:
  std::string_view name() const override { return definition_.op; }
  Sku sku() const override;
  ProblemKey key(const Pins& pins) const override;
  void check_call(const Call& call) const override;
  std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const override;
  Work work() const override;
  Sample sample(std::size_t slot, const Sizes& sizes, std::uint64_t seed) const override;
  Launch reference(const PrecisionGuarantee& precision) const override;

 protected:
  ReductionOp(Definition definition, const Pins& pins, const TensorLayouts& tensors);

  /// The power of two that the batch rounds up to; nothing if it is one already, or if there is no batch.
  std::optional<i64> round_batch() const;

 private:
  Definition definition_;
  Epilogue epilogue_;
  std::size_t output_slot_ = 1;
  OperandViews operands_;
  Geometry geometry_;
};

}  // namespace kstamp::detail::reduce
