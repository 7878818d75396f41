#include "ops/conv/forward_op.hpp"

#include <algorithm>
#include <cmath>

#include "ops/conv/reference.hpp"
#include "ops/conv/strategies.hpp"
#include "plan/epilogue_op.hpp"

namespace kstamp::detail::conv {

ForwardOp::ForwardOp(ConvDescriptor descriptor, Pass pass)
    : Op(descriptor.strategy, descriptor.tile),
      pass_(pass),
      descriptor_(std::move(descriptor)),
      geometry_(make_geometry(descriptor_, pass, signature_)) {}

Sku ForwardOp::sku() const {
  return {.category = pass_ == Pass::linear ? "matmul" : "convolution",
          .op = std::string(name()),
          .dtype = descriptor_.dtype,
          .layout = pass_ == Pass::linear ? std::nullopt : std::optional(descriptor_.layout),
          .epilogue = epilogue_sku(descriptor_.epilogue, descriptor_.output_dtype)};
}

void ForwardOp::check_call(const Call& call) const {
  check_extents(geometry_, call);
  const void* output = call.data[output_slot];
  if (output == call.data[input_slot] || output == call.data[weight_slot]) {
    fail(ErrorKind::invalid_problem, "output is the same memory as {}, but a {} cannot work in place",
         output == call.data[input_slot] ? "input" : "weight",
         pass_ == Pass::linear ? "linear layer" : "convolution");
  }
  check_operands_in_place(signature_, geometry_.epilogue, output_slot, call);
}

Strategies ForwardOp::strategies(const Target& target) const { return all_strategies(geometry_, target); }

// Sums spread over about [-4, 4], so that every bend of an activation is met.
Sample ForwardOp::sample(std::size_t slot, const Sizes& /*sizes*/, std::uint64_t /*seed*/) const {
  if (slot == scale_slot) return {0.5, 1.5};
  if (slot != weight_slot) return {};
  double terms = real(geometry_.group_in());
  for (std::size_t axis = 0; axis < 3; ++axis)
    terms *= real(ceil_div(geometry_.kernel[axis], pass_ == Pass::transposed ? geometry_.stride[axis] : 1));
  const double bound = 6 / std::sqrt(std::max(terms, 1.0));
  return {-bound, bound};
}

Launch ForwardOp::reference(const PrecisionGuarantee& precision) const {
  return forward_reference(descriptor_, geometry_, precision, pass_ == Pass::transposed);
}

}  // namespace kstamp::detail::conv
