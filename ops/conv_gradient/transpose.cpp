// The transposed convolution as an op: the data gradient of the convolution that maps its output back to its
// input, with an epilogue.
#include "kstamp/conv_transpose.hpp"
#include "ops/conv/forward_op.hpp"
#include "ops/conv_gradient/strategies.hpp"
#include "plan/access.hpp"
#include "plan/epilogue_op.hpp"

namespace kstamp {
namespace detail {
namespace conv {
namespace {

void list_transpose_fields(Fields& fields, ConvTransposeDescriptor& d) {
  list_window_fields(fields, d);
  fields.per_axis("output_padding", d.output_padding, Fields::optional, 1);
  list_epilogue_fields(fields, d);
}

/// Checks `d`, and writes its per-axis lists out in full. In the result, `output_padding` is taken off
/// `padding_end`.
ConvDescriptor normalised_transpose(ConvTransposeDescriptor& d) {
  ConvDescriptor layer = normalised({.dtype = d.dtype,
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
                                     .epilogue = d.epilogue,
                                     .operands = d.operands,
                                     .output_dtype = d.output_dtype,
                                     .strategy = d.strategy,
                                     .tile = d.tile,
                                     .tensors = d.tensors});
  const std::size_t rank = d.input.size();
  spell_out("input", d.input, {}, rank, 1);
  spell_out("output_padding", d.output_padding, {0}, rank, 0);
  d.kernel = layer.kernel;
  d.stride = layer.stride;
  d.padding = layer.padding;
  d.padding_end = layer.padding_end == layer.padding ? Dims{} : layer.padding_end;
  d.dilation = layer.dilation;
  d.output_dtype = layer.output_dtype;
  for (std::size_t axis = 0; axis < rank; ++axis) layer.padding_end[axis] -= d.output_padding[axis];
  return layer;
}

class TransposeOp final : public ForwardOp {
 public:
  explicit TransposeOp(ConvTransposeDescriptor descriptor)
      : ForwardOp(normalised_transpose(descriptor), Pass::transposed),
        own_(std::move(descriptor)),
        gradient_(reversed(geometry_)) {}

  std::string_view name() const override { return "conv_transpose"; }

  void write(Fields& fields) const override {
    ConvTransposeDescriptor copy = own_;
    list_transpose_fields(fields, copy);
  }

  Strategies strategies(const Target& target) const override {
    return data_gradient_strategies(gradient_, target);
  }

  std::vector<std::unique_ptr<Op>> at_round_sizes(Rounding rounding) const override {
    std::vector<std::unique_ptr<Op>> ops;
    ConvTransposeDescriptor rounded = own_;
    for (const ConvDescriptor& layer : at_round_batches(descriptor_, rounding)) {
      rounded.batch = layer.batch;
      ops.push_back(std::make_unique<TransposeOp>(rounded));
    }
    return ops;
  }

  Work work() const override { return {gradient_.operations(), data_gradient_bytes(gradient_)}; }

 private:
  ConvTransposeDescriptor own_;
  Geometry gradient_;
};

}  // namespace
}  // namespace conv

Problem read_conv_transpose(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<ConvTransposeDescriptor, conv::list_transpose_fields>(fields, done);
}

}  // namespace detail

ConvTransposeDescriptor::operator Problem() const {
  return detail::Access::problem(std::make_shared<detail::conv::TransposeOp>(*this));
}

}  // namespace kstamp
