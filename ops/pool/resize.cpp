// Linear interpolation as an op.
#include "kstamp/resize.hpp"

#include <cmath>
#include <numeric>

#include "ops/pool/strategies.hpp"
#include "plan/access.hpp"
#include "plan/op.hpp"

namespace kstamp {
namespace detail {
namespace pool {
namespace {

void list_resize_fields(Fields& fields, ResizeDescriptor& d) {
  fields.dtype(d.dtype);
  fields.layout(d.layout, Fields::optional);
  fields.integer("batch", d.batch, Fields::optional);
  fields.integer("channels", d.channels, Fields::required);
  fields.per_axis("input", d.input, Fields::required, 1);
  fields.per_axis("output", d.output, Fields::required, 1);
  fields.flag("align_corners", d.align_corners);
  fields.per_axis("step", d.step, Fields::optional, 1);
  fields.per_axis("offset", d.offset, Fields::optional, 1);
  fields.per_axis("divisor", d.divisor, Fields::optional, 1);
  fields.common(d.strategy, d.tile, d.tensors);
}

/// Writes a list of a single value out for each axis.
void spell_out_map(std::string_view field, Dims& values, const Dims& input) {
  if (values.size() > 1 && values.size() != input.size()) {
    reject_field(field, R"(is {}, but "input" is {}. Give one value for each of its axes, or one for all.)",
                 to_string(values), to_string(input));
  }
  while (!values.empty() && values.size() < input.size()) values.push_back(values[0]);
}

/// The step, offset and divisor along one axis, checked.
std::array<i64, 3> coordinates(const ResizeDescriptor& d, std::size_t axis) {
  const i64 in = d.input[axis];
  const i64 out = d.output[axis];
  const bool is_given = !d.step.empty() || !d.offset.empty() || !d.divisor.empty();
  if (!is_given && !d.align_corners) return {2 * in, in - out, 2 * out};
  if (!is_given) return {out == 1 ? 0 : in - 1, 0, std::max<i64>(out - 1, 1)};
  if (d.align_corners)
    reject_field("align_corners",
                 R"(cannot go with "step", "offset" or "divisor", which set the same. Keep one.)");

  const auto value = [&](std::string_view field, const Dims& list, i64 usual, i64 factor) {
    if (list.empty()) return usual;
    if (std::abs(real(list[axis])) * real(factor) > 0x1p60)
      reject_field(field, "is too large: along axis {}, the index arithmetic would pass 2^60", axis);
    return list[axis];
  };
  // A thread goes up to 64 columns past the last.
  const std::array<i64, 3> map{value("step", d.step, 1, out + 64), value("offset", d.offset, 0, 1),
                               value("divisor", d.divisor, 1, 1)};
  if (map[2] < 1) reject_field("divisor", "is {}, but each value must be at least 1", to_string(d.divisor));
  return map;
}

class ResizeOp final : public Op {
 public:
  explicit ResizeOp(const ResizeDescriptor& descriptor)
      : Op(descriptor.strategy, descriptor.tile), d_(descriptor) {
    const ConvDescriptor images = conv::normalised(depthwise_over(d_));
    d_.output = output_extents("output", d_.output, d_.input);
    spell_out_map("step", d_.step, d_.input);
    spell_out_map("offset", d_.offset, d_.input);
    spell_out_map("divisor", d_.divisor, d_.input);
    resizing_.maps = {{1, 1, 1}, {}, {1, 1, 1}};
    for (std::size_t axis = 0; axis < d_.input.size(); ++axis) {
      const auto [step, offset, divisor] = coordinates(d_, axis);
      const i64 common = std::gcd(std::gcd(step, offset), divisor);
      const std::size_t own = 3 - d_.input.size() + axis;
      resizing_.maps.step[own] = step / common;
      resizing_.maps.offset[own] = offset / common;
      resizing_.maps.divisor[own] = divisor / common;
    }
    resizing_.geometry = conv::make_geometry(images, conv::Pass::pooling, signature_, d_.output);
  }

  std::string_view name() const override { return "resize"; }

  Sku sku() const override {
    return {.category = "resize", .op = "resize", .dtype = d_.dtype, .layout = d_.layout};
  }

  void write(Fields& fields) const override {
    ResizeDescriptor copy = d_;
    list_resize_fields(fields, copy);
  }

  void check_call(const Call& call) const override { check_not_in_place(resizing_.geometry, call, "resize"); }

  std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const override {
    std::vector<std::unique_ptr<Strategy>> all;
    all.push_back(make_direct(resizing_, target));
    return all;
  }

  Work work() const override {
    const i64 taps = resizing_.taps(0) * resizing_.taps(1) * resizing_.taps(2);
    return {resizing_.geometry.operations() * real(taps), resizing_.least_bytes()};
  }

  Sample sample(std::size_t /*slot*/, const Sizes& /*sizes*/, std::uint64_t /*seed*/) const override {
    return {};
  }

  Launch reference(const PrecisionGuarantee& /*precision*/) const override {
    return reference_launch("pool/resize_reference.cu", "resize_reference", resizing_.geometry, d_.layout,
                            resizing_.maps);
  }

 private:
  ResizeDescriptor d_;
  Resizing resizing_;
};

}  // namespace
}  // namespace pool

Problem read_resize(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<ResizeDescriptor, pool::list_resize_fields>(fields, done);
}

}  // namespace detail

ResizeDescriptor::operator Problem() const {
  return detail::Access::problem(std::make_shared<detail::pool::ResizeOp>(*this));
}

}  // namespace kstamp
