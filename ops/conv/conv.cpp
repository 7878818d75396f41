// The forward convolution as an op.
#include <algorithm>
#include <cmath>

#include "ops/conv/descriptor.hpp"
#include "ops/conv/reference.hpp"
#include "ops/conv/strategies.hpp"
#include "plan/access.hpp"
#include "plan/epilogue_op.hpp"
#include "plan/op.hpp"

namespace kstamp {
namespace detail {
namespace conv {
namespace {

void list_fields(Fields& fields, ConvDescriptor& d) {
  list_shape_fields(fields, d);
  list_epilogue_fields(fields, d);
}

class ConvOp final : public Op {
 public:
  explicit ConvOp(const ConvDescriptor& descriptor)
      : Op(descriptor.strategy, descriptor.tile),
        descriptor_(normalised(descriptor)),
        geometry_(make_geometry(descriptor_, Pass::forward, signature_)) {}

  std::string_view name() const override { return "conv"; }

  Sku sku() const override {
    return {.category = "convolution",
            .op = "conv",
            .dtype = descriptor_.dtype,
            .layout = descriptor_.layout,
            .epilogue = epilogue_sku(descriptor_.epilogue, descriptor_.output_dtype)};
  }

  void write(Fields& fields) const override {
    ConvDescriptor copy = descriptor_;
    if (copy.padding_end == copy.padding) copy.padding_end = {};
    list_fields(fields, copy);
  }

  void derive(Sizes& sizes) const override { derive_output(geometry_, sizes); }

  void check_call(const Call& call) const override {
    check_extents(geometry_, call);
    const void* output = call.data[output_slot];
    if (output == call.data[input_slot] || output == call.data[weight_slot]) {
      fail(ErrorKind::invalid_problem,
           "output is the same memory as {}, but a convolution cannot work in place",
           output == call.data[input_slot] ? "input" : "weight");
    }
    check_operands_in_place(signature_, geometry_.epilogue, output_slot, call);
  }

  Strategies strategies(const Target& target) const override { return all_strategies(geometry_, target); }

  std::vector<std::unique_ptr<Op>> at_round_sizes(Rounding rounding) const override {
    std::vector<std::unique_ptr<Op>> ops;
    for (const ConvDescriptor& d : at_round_batches(descriptor_, rounding))
      ops.push_back(std::make_unique<ConvOp>(d));
    return ops;
  }

  Work work() const override { return {geometry_.operations(), geometry_.least_bytes()}; }

  /// Sums spread over about [-4, 4], so that every bend of an activation is met.
  Sample sample(std::size_t slot, const Sizes& /*sizes*/, std::uint64_t /*seed*/) const override {
    if (slot == scale_slot) return {0.5, 1.5};
    if (slot != weight_slot) return {};
    const double bound =
        6 / std::sqrt(static_cast<double>(std::max<i64>(geometry_.taps() * geometry_.group_in(), 1)));
    return {-bound, bound};
  }

  Launch reference(const PrecisionGuarantee& precision) const override {
    return forward_reference(descriptor_, geometry_, precision);
  }

 private:
  ConvDescriptor descriptor_;
  Geometry geometry_;
};

}  // namespace
}  // namespace conv

Problem read_conv(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<ConvDescriptor, conv::list_fields>(fields, done);
}

}  // namespace detail

ConvDescriptor::operator Problem() const {
  return detail::Access::problem(std::make_shared<detail::conv::ConvOp>(*this));
}

}  // namespace kstamp
