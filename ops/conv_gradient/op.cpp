// A convolution's two gradients as ops.
#include <algorithm>

#include "kstamp/conv_backward.hpp"
#include "ops/conv/descriptor.hpp"
#include "ops/conv/reference.hpp"
#include "ops/conv_gradient/strategies.hpp"
#include "plan/access.hpp"
#include "plan/op.hpp"

namespace kstamp {
namespace detail {
namespace conv {
namespace {

template <class Descriptor>
ConvDescriptor forward_of(const Descriptor& d) {
  return {.dtype = d.dtype,
          .layout = d.layout,
          .batch = d.batch,
          .in_channels = d.in_channels,
          .out_channels = d.out_channels,
          .input = d.input,
          .kernel = d.kernel,
          .stride = d.stride,
          .padding = d.padding,
          .padding_end = d.padding_end,
          .dilation = d.dilation,
          .groups = d.groups,
          .math = d.math,
          .dynamic = d.dynamic,
          .strategy = d.strategy,
          .tile = d.tile,
          .tensors = d.tensors};
}

void list_fields(Fields& fields, Pass pass, ConvDescriptor& d) {
  list_shape_fields(fields, d);
  std::vector<EpilogueStep> forward_steps;
  fields.epilogue(forward_steps);
  if (!forward_steps.empty()) {
    reject_field("epilogue",
                 "belongs to the forward convolution. A gradient is that of the bare one, so leave it out");
  }
  if (pass == Pass::data_gradient) {
    bool adds_bias = !d.epilogue.empty();
    fields.flag("bias", adds_bias);
    if (adds_bias) d.epilogue = {bias};
  }
  fields.common(d.strategy, d.tile, d.tensors);
}

class GradientOp final : public Op {
 public:
  GradientOp(Pass pass, const ConvDescriptor& descriptor)
      : Op(descriptor.strategy, descriptor.tile),
        pass_(pass),
        descriptor_(normalised(descriptor)),
        geometry_(make_geometry(descriptor_, pass, signature_)),
        transposed_(reversed(geometry_)) {}

  std::string_view name() const override { return is_data() ? "conv_backward_data" : "conv_backward_weight"; }

  Sku sku() const override {
    Sku sku{.category = "convolution",
            .op = std::string(name()),
            .dtype = descriptor_.dtype,
            .layout = descriptor_.layout};
    if (!descriptor_.epilogue.empty()) sku.epilogue = {"bias"};
    return sku;
  }

  void write(Fields& fields) const override {
    ConvDescriptor copy = descriptor_;
    if (copy.padding_end == copy.padding) copy.padding_end = {};
    list_fields(fields, pass_, copy);
  }

  void derive(Sizes& sizes) const override { derive_output(geometry_, sizes); }

  void check_call(const Call& call) const override {
    check_extents(geometry_, call);
    const std::size_t written = signature_.slots().size() - 1;
    for (std::size_t slot = 0; slot < written; ++slot) {
      if (call.data[slot] != call.data[written] || element_count(signature_.shape(slot, call.sizes)) == 0)
        continue;
      fail(ErrorKind::invalid_problem, "{} is the same memory as {}, but a convolution cannot work in place",
           signature_.slot(written).name, signature_.slot(slot).name);
    }
  }

  Strategies strategies(const Target& target) const override {
    return is_data() ? data_gradient_strategies(geometry_, target)
                     : weight_gradient_strategies(geometry_, target);
  }

  std::vector<std::unique_ptr<Op>> at_round_sizes(Rounding rounding) const override {
    std::vector<std::unique_ptr<Op>> ops;
    for (const ConvDescriptor& d : at_round_batches(descriptor_, rounding))
      ops.push_back(std::make_unique<GradientOp>(pass_, d));
    return ops;
  }

  Work work() const override {
    return {geometry_.operations(), is_data() ? data_gradient_bytes(geometry_) : geometry_.least_bytes()};
  }

  Sample sample(std::size_t /*slot*/, const Sizes& /*sizes*/, std::uint64_t /*seed*/) const override {
    return {};
  }

  Launch reference(const PrecisionGuarantee& precision) const override {
    if (is_data()) return forward_reference(descriptor_, transposed_, precision, true);
    const Geometry& g = geometry_;
    // Few weights with long sums would leave most of a GPU idle.
    const i64 sharers = g.pixels() < 4096 ? 1 : 16;
    jit::KernelSpec kernel{jit::Template::builtin("conv_gradient/reference.cu"),
                           "conv_backward_weight_reference",
                           {int_constant("SHARERS", sharers)}};
    return reference_launch(
        std::move(kernel), g, descriptor_.layout, precision.math,
        [&g, sharers](const ConvParams&) { return g.out_channels * g.taps() * g.group_in() * sharers; });
  }

 private:
  bool is_data() const { return pass_ == Pass::data_gradient; }

  Pass pass_;
  ConvDescriptor descriptor_;
  Geometry geometry_;
  Geometry transposed_;  ///< The data gradient as a transposed convolution.
};

Problem gradient_of(Pass pass, const ConvDescriptor& descriptor) {
  return Access::problem(std::make_shared<GradientOp>(pass, descriptor));
}

Problem read_gradient(Pass pass, Fields& fields, const std::function<void()>& done) {
  ConvDescriptor descriptor;
  list_fields(fields, pass, descriptor);
  done();
  return gradient_of(pass, descriptor);
}

}  // namespace
}  // namespace conv

Problem read_conv_backward_data(Fields& fields, const std::function<void()>& done) {
  return conv::read_gradient(conv::Pass::data_gradient, fields, done);
}

Problem read_conv_backward_weight(Fields& fields, const std::function<void()>& done) {
  return conv::read_gradient(conv::Pass::weight_gradient, fields, done);
}

}  // namespace detail

ConvBackwardDataDescriptor::operator Problem() const {
  ConvDescriptor forward = detail::conv::forward_of(*this);
  if (bias) forward.epilogue = {kstamp::bias};
  return detail::conv::gradient_of(detail::conv::Pass::data_gradient, forward);
}

ConvBackwardWeightDescriptor::operator Problem() const {
  return detail::conv::gradient_of(detail::conv::Pass::weight_gradient, detail::conv::forward_of(*this));
}

}  // namespace kstamp
