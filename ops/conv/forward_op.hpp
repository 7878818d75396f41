// What `conv`, `linear` and `conv_transpose` share as ops. Each takes `ConvArguments`.
#pragma once

#include "ops/conv/descriptor.hpp"
#include "plan/epilogue.hpp"
#include "plan/op.hpp"

namespace kstamp::detail::conv {

template <class Descriptor>
void list_prologue_fields(Fields& fields, Descriptor& d) {
  fields.steps(prologue_fields.steps, d.prologue);
  fields.operands(prologue_fields.operands, d.prologue_operands);
}

class ForwardOp : public Op {
 public:
  Sku sku() const override;
  void derive(Sizes& sizes) const override { derive_output(geometry_, sizes); }
  void check_call(const Call& call) const override;
  std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const override;

  Work work() const override { return {geometry_.operations(), geometry_.least_bytes()}; }
  Sample sample(std::size_t slot, const Sizes& sizes, std::uint64_t seed) const override;
  Launch reference(const PrecisionGuarantee& precision) const override;

 protected:
  /// `descriptor` is as `make_geometry` takes it for that pass.
  ForwardOp(ConvDescriptor descriptor, Pass pass);

  Pass pass_;
  ConvDescriptor descriptor_;
  Geometry geometry_;
};

}  // namespace kstamp::detail::conv
