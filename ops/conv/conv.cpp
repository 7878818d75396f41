// The forward convolution as an op.
#include "ops/conv/forward_op.hpp"
#include "plan/access.hpp"
#include "plan/epilogue_op.hpp"

namespace kstamp {
namespace detail {
namespace conv {
namespace {

void list_fields(Fields& fields, ConvDescriptor& d) {
  list_shape_fields(fields, d);
  list_prologue_fields(fields, d);
  fields.dtype("mean_dtype", d.mean_dtype);
  list_epilogue_fields(fields, d);
}

class ConvOp final : public ForwardOp {
 public:
  explicit ConvOp(const ConvDescriptor& descriptor) : ForwardOp(normalised(descriptor), Pass::forward) {}

  std::string_view name() const override { return "conv"; }

  void write(Fields& fields) const override {
    ConvDescriptor copy = descriptor_;
    if (copy.padding_end == copy.padding) copy.padding_end = {};
    list_fields(fields, copy);
  }

  std::vector<std::unique_ptr<Op>> at_round_sizes(Rounding rounding) const override {
    std::vector<std::unique_ptr<Op>> ops;
    for (const ConvDescriptor& d : at_round_batches(descriptor_, rounding))
      ops.push_back(std::make_unique<ConvOp>(d));
    return ops;
  }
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
