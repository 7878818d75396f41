// Max pooling as an op, and its one strategy: templates/pool/max_pool.cu.
#include <algorithm>
#include <numeric>

#include "kstamp/pool.hpp"
#include "ops/conv/descriptor.hpp"
#include "ops/conv/reference.hpp"
#include "plan/access.hpp"
#include "plan/op.hpp"

namespace kstamp {
namespace detail {
namespace {

using conv::Geometry;

void list_fields(Fields& fields, MaxPoolDescriptor& d) {
  fields.dtype(d.dtype);
  fields.layout(d.layout, Fields::optional);
  fields.integer("batch", d.batch, Fields::optional);
  fields.integer("channels", d.channels, Fields::required);
  fields.per_axis("input", d.input, Fields::required, 1);
  fields.per_axis("kernel", d.kernel, Fields::required, 1);
  fields.per_axis("stride", d.stride, Fields::optional, 1);
  fields.per_axis("padding", d.padding, Fields::optional, 1);
  fields.per_axis("dilation", d.dilation, Fields::optional, 1);
  fields.flag("ceil_mode", d.ceil_mode);
  fields.words("dynamic", d.dynamic);
  fields.common(d.strategy, d.tile, d.tensors);
}

/// The depthwise convolution that slides the same window, checked.
ConvDescriptor window_of(const MaxPoolDescriptor& d) {
  if (d.channels < 0 || d.channels > conv::max_extent)
    reject_field("channels", "is {}, but must be 0 to {}", d.channels, conv::max_extent);
  if (!d.input.empty() && d.padding.size() == 2 * d.input.size()) {
    reject_field("padding",
                 "is {}, but pooling pads both ends of an axis alike. Give one value for each axis.",
                 to_string(d.padding));
  }
  ConvDescriptor window = conv::normalised({.dtype = d.dtype,
                                            .layout = d.layout,
                                            .batch = d.batch,
                                            .in_channels = d.channels,
                                            .out_channels = d.channels,
                                            .input = d.input,
                                            .kernel = d.kernel,
                                            .stride = d.stride.empty() ? d.kernel : d.stride,
                                            .padding = d.padding,
                                            .dilation = d.dilation,
                                            .groups = std::max<i64>(d.channels, 1),
                                            .dynamic = d.dynamic,
                                            .tensors = d.tensors});
  for (std::size_t axis = 0; axis < window.input.size(); ++axis) {
    const i64 reach = window.dilation[axis] * (window.kernel[axis] - 1) + 1;
    if (window.padding[axis] > reach / 2) {
      reject_field("padding", "is {}, but can be at most half of the window, which spans {}",
                   to_string(window.padding), reach);
    }
    // Rounding up is more padding at the end, but never so much that a window would start in it.
    if (d.ceil_mode)
      window.padding_end[axis] = std::min(window.padding[axis] + window.stride[axis], reach) - 1;
  }
  return conv::normalised(window);
}

/// A convolution's, less its weight.
double least_bytes(const Geometry& g) {
  return g.least_bytes() - real(g.out_channels * g.taps() * g.element_bytes());
}

class Direct final : public Strategy {
 public:
  explicit Direct(const Geometry& geometry) : g_(geometry) {}

  std::string_view name() const override { return "direct"; }
  std::string refusal() const override { return {}; }
  std::vector<TileAxis> axes() const override { return {{"THREADS", {256, 128, 512}}}; }

  double cost(TileValues& tile, Objection object) const override {
    if (tile[0] % 32 != 0 || tile[0] > 1024)
      return object("THREADS must be a multiple of 32, and at most 1024");
    // The kernel streams, whatever its block.
    constexpr double bytes_per_microsecond = 3e6;
    return least_bytes(g_) / bytes_per_microsecond;
  }

  Recipe recipe(const TileValues& tile) const override {
    const i64 vector = std::gcd(std::min(g_.input.vector_width(), g_.output.vector_width()), g_.out_channels);
    const bool channels_innermost =
        g_.output.stride[conv::channel_axis] == 1 && g_.output.follows[conv::channel_axis] == 0;
    Launch launch{{jit::Template::builtin("pool/max_pool.cu"), "max_pool", g_.constants()},
                  {.block = {static_cast<std::uint32_t>(tile[0])}, .overlap_prior = true},
                  [&g = g_, vector, threads = tile[0]](const Call& call, Binding& binding) {
                    const conv::ConvParams params = g.params(call);
                    binding.pass(params);
                    binding.set_grid(ceil_div(conv::pixels_of(params) * (g.out_channels / vector), threads));
                  }};
    launch.kernel.constants.push_back(int_constant("VECTOR", vector));
    launch.kernel.constants.push_back({"CHANNELS_INNERMOST", channels_innermost});
    stamp_tile(tile, launch.kernel);
    return {.launches = {std::move(launch)}, .precision = fixed_order(g_.dtype)};
  }

 private:
  const Geometry& g_;
};

class MaxPoolOp final : public Op {
 public:
  explicit MaxPoolOp(const MaxPoolDescriptor& descriptor)
      : Op(descriptor.strategy, descriptor.tile), descriptor_(descriptor) {
    const ConvDescriptor window = window_of(descriptor);
    geometry_ = conv::make_geometry(window, conv::Pass::pooling, signature_);
    descriptor_.kernel = window.kernel;
    descriptor_.stride = window.stride;
    descriptor_.padding = window.padding;
    descriptor_.dilation = window.dilation;
    descriptor_.dynamic = window.dynamic;
  }

  std::string_view name() const override { return "max_pool"; }

  Sku sku() const override {
    return {
        .category = "pooling", .op = "max_pool", .dtype = descriptor_.dtype, .layout = descriptor_.layout};
  }

  void write(Fields& fields) const override {
    MaxPoolDescriptor copy = descriptor_;
    list_fields(fields, copy);
  }

  void derive(Sizes& sizes) const override { conv::derive_output(geometry_, sizes); }

  void check_call(const Call& call) const override {
    conv::check_extents(geometry_, call);
    if (call.data[geometry_.input.slot] == call.data[geometry_.output.slot])
      fail(ErrorKind::invalid_problem,
           "output is the same memory as input, but pooling cannot work in place");
  }

  std::vector<std::unique_ptr<Strategy>> strategies(const Target& /*target*/) const override {
    std::vector<std::unique_ptr<Strategy>> all;
    all.push_back(std::make_unique<Direct>(geometry_));
    return all;
  }

  Work work() const override { return {geometry_.operations() / 2, least_bytes(geometry_)}; }

  Sample sample(std::size_t /*slot*/, const Sizes& /*sizes*/, std::uint64_t /*seed*/) const override {
    return {};
  }

  Launch reference(const PrecisionGuarantee& precision) const override {
    return conv::reference_launch(
        {jit::Template::builtin("pool/reference.cu"), "max_pool_reference", {}}, geometry_,
        descriptor_.layout, precision.math,
        [this](const conv::ConvParams& p) { return conv::pixels_of(p) * geometry_.out_channels; });
  }

 private:
  MaxPoolDescriptor descriptor_;
  Geometry geometry_;
};

}  // namespace

Problem read_max_pool(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<MaxPoolDescriptor, list_fields>(fields, done);
}

}  // namespace detail

MaxPoolDescriptor::operator Problem() const {
  return detail::Access::problem(std::make_shared<detail::MaxPoolOp>(*this));
}

}  // namespace kstamp
