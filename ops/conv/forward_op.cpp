#include "ops/conv/forward_op.hpp"

#include <algorithm>
#include <cmath>

#include "ops/conv/mean.hpp"
#include "ops/conv/prologue.hpp"
#include "ops/conv/reference.hpp"
#include "ops/conv/strategies.hpp"
#include "ops/conv/wgmma_pipeline.hpp"
#include "plan/epilogue_op.hpp"

namespace kstamp::detail::conv {
namespace {

/// `all_strategies`, for a problem that may have a prologue and a mean.
void add_forward(Strategies& all, const Geometry& g, const Target& target) {
  if (g.has_prologue()) {
    add_adapted(all, after_prologue(g), target, add_forward);
    Strategies fused;
    add_adapted(fused, g.mean_dtype ? before_mean(g) : as_it_is(g), target, add_prologue_wgmma);
    // Neighbours that share a cost model are ranked together.
    all.insert(std::ranges::find(all, wgmma_cost_model, &Strategy::cost_model), std::move(fused[0]));
  } else if (g.mean_dtype) {
    add_adapted(all, before_mean(g), target, add_forward);
    Strategies fused;
    add_depthwise(fused, g, target, Filter::plain);
    *std::ranges::find(all, fused[0]->name(), &Strategy::name) = std::move(fused[0]);
  } else {
    all = all_strategies(g, target);
  }
}

}  // namespace

ForwardOp::ForwardOp(ConvDescriptor descriptor, Pass pass)
    : Op(descriptor.strategy, descriptor.tile),
      pass_(pass),
      descriptor_(std::move(descriptor)),
      geometry_(make_geometry(descriptor_, pass, signature_)) {}

Sku ForwardOp::sku() const {
  Sku sku{.category = pass_ == Pass::linear ? "matmul" : "convolution",
          .op = std::string(name()),
          .dtype = descriptor_.dtype,
          .layout = pass_ == Pass::linear ? std::nullopt : std::optional(descriptor_.layout),
          .epilogue = epilogue_sku(descriptor_.epilogue, descriptor_.output_dtype),
          .prologue = epilogue_sku(descriptor_.prologue, std::nullopt)};
  if (descriptor_.mean_dtype) sku.epilogue.push_back(text("mean({})", to_string(*descriptor_.mean_dtype)));
  return sku;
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
  const auto check_apart = [&](int written, int other) {
    if (call.data[written] == nullptr || call.data[written] != call.data[other]) return;
    fail(ErrorKind::invalid_problem, "{} is the same memory as {}. Give each its own.",
         signature_.slot(static_cast<std::size_t>(written)).name,
         signature_.slot(static_cast<std::size_t>(other)).name);
  };
  for (const Operand& operand : geometry_.prologue_operands) check_apart(output_slot, operand.slot);
  for (int slot = 0; slot < mean_slot && geometry_.mean_dtype; ++slot) check_apart(mean_slot, slot);
}

Strategies ForwardOp::strategies(const Target& target) const {
  Strategies all;
  add_forward(all, geometry_, target);
  return all;
}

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
