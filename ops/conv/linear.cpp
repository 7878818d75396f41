// The linear layer as an op: a 1x1 convolution whose images are the first extent of `rows`.
#include "kstamp/linear.hpp"

#include "ops/conv/forward_op.hpp"
#include "plan/access.hpp"
#include "plan/epilogue_op.hpp"

namespace kstamp {
namespace detail {
namespace conv {
namespace {

void list_linear_fields(Fields& fields, LinearDescriptor& d) {
  fields.dtype(d.dtype);
  fields.per_axis("rows", d.rows, Fields::required, 1);
  fields.integer("in_features", d.in_features, Fields::required);
  fields.integer("out_features", d.out_features, Fields::required);
  fields.one_of("math", d.math, math_spellings, Fields::optional);
  list_prologue_fields(fields, d);
  list_epilogue_fields(fields, d);
}

ConvDescriptor as_convolution(const LinearDescriptor& d) {
  if (d.rows.empty() || d.rows.size() > 4) {
    reject_field("rows", "is {}, but must have one to four extents: the input's shape without its last axis",
                 to_string(d.rows));
  }
  Dims rows = d.rows;
  spell_out("rows", rows, {}, rows.size(), 0);
  check_count("in_features", d.in_features, 0);
  check_count("out_features", d.out_features, 0);
  ConvDescriptor layer = normalised({.dtype = d.dtype,
                                     .batch = rows[0],
                                     .in_channels = d.in_features,
                                     .out_channels = d.out_features,
                                     .input = {1},
                                     .kernel = {1},
                                     .math = d.math,
                                     .epilogue = d.epilogue,
                                     .operands = d.operands,
                                     .output_dtype = d.output_dtype,
                                     .prologue = d.prologue,
                                     .prologue_operands = d.prologue_operands,
                                     .strategy = d.strategy,
                                     .tile = d.tile,
                                     .tensors = d.tensors});
  layer.input = {};
  for (std::size_t axis = 1; axis < rows.size(); ++axis) layer.input.push_back(rows[axis]);
  return layer;
}

class LinearOp final : public ForwardOp {
 public:
  explicit LinearOp(LinearDescriptor descriptor)
      : ForwardOp(as_convolution(descriptor), Pass::linear), own_(std::move(descriptor)) {
    own_.output_dtype = descriptor_.output_dtype;
  }

  std::string_view name() const override { return "linear"; }

  void write(Fields& fields) const override {
    LinearDescriptor copy = own_;
    list_linear_fields(fields, copy);
  }

  std::vector<std::unique_ptr<Op>> at_round_sizes(Rounding rounding) const override {
    std::vector<std::unique_ptr<Op>> ops;
    LinearDescriptor rounded = own_;
    for (const ConvDescriptor& layer : at_round_batches(descriptor_, rounding)) {
      rounded.rows[0] = layer.batch;
      ops.push_back(std::make_unique<LinearOp>(rounded));
    }
    return ops;
  }

 private:
  LinearDescriptor own_;
};

}  // namespace
}  // namespace conv

Problem read_linear(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<LinearDescriptor, conv::list_linear_fields>(fields, done);
}

}  // namespace detail

LinearDescriptor::operator Problem() const {
  return detail::Access::problem(std::make_shared<detail::conv::LinearOp>(*this));
}

}  // namespace kstamp
