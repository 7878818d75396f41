// Max and average pooling as ops.
#include <algorithm>
#include <numeric>

#include "kstamp/pool.hpp"
#include "ops/pool/strategies.hpp"
#include "plan/access.hpp"
#include "plan/op.hpp"

namespace kstamp {
namespace detail {
namespace pool {
namespace {

template <class Descriptor>
constexpr bool is_max = std::is_same_v<Descriptor, MaxPoolDescriptor>;

template <class Descriptor>
void list_pool_fields(Fields& fields, Descriptor& d) {
  fields.dtype(d.dtype);
  fields.layout(d.layout, Fields::optional);
  fields.integer("batch", d.batch, Fields::optional);
  fields.integer("channels", d.channels, Fields::required);
  fields.per_axis("input", d.input, Fields::required, 1);
  fields.per_axis("kernel", d.kernel, Fields::optional, 1);
  fields.per_axis("stride", d.stride, Fields::optional, 1);
  fields.per_axis("padding", d.padding, Fields::optional, 1);
  fields.per_axis("padding_end", d.padding_end, Fields::optional, 1);
  fields.per_axis("dilation", d.dilation, Fields::optional, 1);
  fields.flag("ceil_mode", d.ceil_mode);
  fields.per_axis("adaptive", d.adaptive, Fields::optional, 1);
  if constexpr (is_max<Descriptor>) {
    fields.words("dynamic", d.dynamic);
  } else {
    fields.flag("count_include_pad", d.count_include_pad);
  }
  fields.common(d.strategy, d.tile, d.tensors);
}

i64 reach_of(const ConvDescriptor& window, std::size_t axis) {
  return window.dilation[axis] * (window.kernel[axis] - 1) + 1;
}

/// The depthwise convolution that slides the descriptor's window. Spells the descriptor's lists out.
template <class Descriptor>
ConvDescriptor sliding_window(Descriptor& d, Pooling& pooling) {
  ConvDescriptor window = depthwise_over(d);
  window.kernel = d.kernel;
  window.stride = d.stride.empty() ? d.kernel : d.stride;
  window.padding = d.padding;
  window.padding_end = d.padding_end;
  window.dilation = d.dilation;
  if constexpr (is_max<Descriptor>) window.dynamic = d.dynamic;
  window = conv::normalised(window);
  d.kernel = window.kernel;
  d.stride = window.stride;
  d.padding = window.padding;
  d.padding_end = window.padding_end == window.padding ? Dims{} : window.padding_end;
  d.dilation = window.dilation;
  if constexpr (is_max<Descriptor>) d.dynamic = window.dynamic;

  for (std::size_t axis = 0; axis < d.input.size(); ++axis) {
    const i64 reach = reach_of(window, axis);
    if (std::max(window.padding[axis], window.padding_end[axis]) >= reach) {
      const bool is_start = window.padding[axis] >= reach;
      reject_field(is_start ? "padding" : "padding_end",
                   "is {}, but must be less than the window, which spans {}",
                   to_string(is_start ? d.padding : d.padding_end), reach);
    }
    pooling.padding_end[3 - d.input.size() + axis] = window.padding_end[axis];
    // Rounding up is more padding at the end, but never so much that a window would start in it.
    if (d.ceil_mode)
      window.padding_end[axis] = std::min(window.padding_end[axis] + window.stride[axis], reach) - 1;
  }
  return conv::normalised(window);
}

/// The depthwise convolution with the largest of the adaptive windows. Spells `adaptive` out.
template <class Descriptor>
ConvDescriptor adaptive_window(Descriptor& d, Pooling& pooling) {
  const auto check_absent = [](std::string_view field, bool is_given) {
    if (is_given) reject_field(field, R"(cannot go with "adaptive", which sets the windows. Keep one.)");
  };
  check_absent("kernel", !d.kernel.empty());
  check_absent("stride", !d.stride.empty());
  check_absent("padding", !d.padding.empty());
  check_absent("padding_end", !d.padding_end.empty());
  check_absent("dilation", !d.dilation.empty());
  check_absent("ceil_mode", d.ceil_mode);
  if constexpr (is_max<Descriptor>) check_absent("dynamic", !d.dynamic.empty());

  ConvDescriptor window = conv::normalised(depthwise_over(d));
  d.adaptive = output_extents("adaptive", d.adaptive, d.input);
  for (std::size_t axis = 0; axis < d.input.size(); ++axis) {
    const i64 in = d.input[axis];
    const i64 out = d.adaptive[axis];
    // Before rounding, a window starts at most `1 - gcd / out` past a whole index.
    window.kernel[axis] = ceil_div(in + out - std::gcd(in, out), out);
    window.stride[axis] = std::max<i64>(in / out, 1);
    pooling.is_adaptive = pooling.is_adaptive || in % out != 0;
  }
  return conv::normalised(window);
}

template <class Descriptor>
class PoolOp final : public Op {
 public:
  explicit PoolOp(const Descriptor& descriptor) : Op(descriptor.strategy, descriptor.tile), d_(descriptor) {
    pooling_.is_max = is_max<Descriptor>;
    if constexpr (!is_max<Descriptor>) pooling_.counts_padding = d_.count_include_pad;
    const ConvDescriptor window =
        d_.adaptive.empty() ? sliding_window(d_, pooling_) : adaptive_window(d_, pooling_);
    pooling_.geometry = conv::make_geometry(window, conv::Pass::pooling, signature_, d_.adaptive);
  }

  std::string_view name() const override { return is_max<Descriptor> ? "max_pool" : "avg_pool"; }

  Sku sku() const override {
    return {.category = "pooling", .op = std::string(name()), .dtype = d_.dtype, .layout = d_.layout};
  }

  void write(Fields& fields) const override {
    Descriptor copy = d_;
    list_pool_fields(fields, copy);
  }

  void derive(Sizes& sizes) const override { conv::derive_output(pooling_.geometry, sizes); }

  void check_call(const Call& call) const override {
    conv::check_extents(pooling_.geometry, call);
    check_not_in_place(pooling_.geometry, call, "pooling");
  }

  std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const override {
    std::vector<std::unique_ptr<Strategy>> all;
    all.push_back(make_direct(pooling_, target));
    return all;
  }

  Work work() const override { return {pooling_.geometry.operations() / 2, pooling_.least_bytes()}; }

  Sample sample(std::size_t /*slot*/, const Sizes& /*sizes*/, std::uint64_t /*seed*/) const override {
    return {};
  }

  Launch reference(const PrecisionGuarantee& /*precision*/) const override {
    PoolReference rest{is_max<Descriptor>, !d_.adaptive.empty(), pooling_.counts_padding, {}};
    for (std::size_t axis = 0; axis < 3; ++axis)
      rest.padding_end[axis] = static_cast<int>(pooling_.padding_end[axis]);
    return reference_launch("pool/reference.cu", "pool_reference", pooling_.geometry, d_.layout, rest);
  }

 private:
  Descriptor d_;
  Pooling pooling_;
};

}  // namespace
}  // namespace pool

Problem read_max_pool(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<MaxPoolDescriptor, pool::list_pool_fields>(fields, done);
}

Problem read_avg_pool(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<AvgPoolDescriptor, pool::list_pool_fields>(fields, done);
}

}  // namespace detail

MaxPoolDescriptor::operator Problem() const {
  return detail::Access::problem(std::make_shared<detail::pool::PoolOp<MaxPoolDescriptor>>(*this));
}

AvgPoolDescriptor::operator Problem() const {
  return detail::Access::problem(std::make_shared<detail::pool::PoolOp<AvgPoolDescriptor>>(*this));
}

}  // namespace kstamp
