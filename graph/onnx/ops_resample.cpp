// Pad and Resize. Coordinates are exact fractions, so that no rounding can pick another pixel.
#include <cmath>
#include <numeric>

#include "graph/onnx/operators.hpp"

namespace kstamp::graph::onnx {
namespace {

Value pad_op(Call& call) {
  Builder& b = call.builder;
  Value x = call.in(0);
  const i64 rank = x->rank();
  const List pads = call.read_integers(1, "pads");
  const List axes = axes_in(call.has(3) ? call.read_integers(3, "axes") : axes_from(0, rank), rank);
  expect(pads.size() == 2 * axes.size(), "it has {} pads, but needs {}", pads.size(), 2 * axes.size());
  for (const i64 pad : pads) expect(pad >= -max_int32 && pad <= max_int32, "the pad {} is too large", pad);

  Resample padded{x->shape, filled(rank, 1), filled(rank, 0), filled(rank, 1)};
  const std::string_view mode = call.string("mode", "constant");
  padded.border = mode == "constant" ? Border::constant
                  : mode == "edge"   ? Border::edge
                  : mode == "wrap"   ? Border::wrap
                                     : Border::reflect;
  if (padded.border == Border::constant && call.has(2) && call.in(2)->count() > 0) {
    expect(call.in(2)->count() == 1, "its constant_value must be one number");
    padded.fill = static_cast<double>(round_to(x->type, call.read_reals(2, "constant_value")[0]));
  }
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<std::size_t>(axes[i]);
    const i64 before = pads[i], after = pads[axes.size() + i];
    padded.shape[axis] += before + after;
    padded.offset[axis] = -before;
    // Negative pads crop first, and the border is then that of what is left.
    const i64 start = std::max<i64>(-before, 0), kept = x->shape[axis] - start + std::min<i64>(after, 0);
    expect(kept > 0 || padded.border == Border::constant || padded.shape[axis] == 0,
           "its pads leave nothing of axis {} to repeat", axis);
    if (kept <= 0) continue;
    x = b.slice(x, axes[i], {start, 1, kept});
    padded.offset[axis] -= start;
  }
  return b.resample(x, padded);
}

struct Fraction {
  i64 top = 1, bottom = 1;
};

/// The fraction with the least denominator between two positive bounds.
Fraction simplest_between(Real low, Real high) {
  if (std::ceil(low) <= high) return {static_cast<i64>(std::ceil(low)), 1};
  const Real whole = std::floor(low);
  const Fraction rest = simplest_between(1 / (high - whole), 1 / (low - whole));
  return {static_cast<i64>(whole) * rest.top + rest.bottom, rest.top};
}

/// A file holds 1/3 as the nearest f32.
Fraction intended_scale(double given) {
  expect(given >= 0x1p-20 && given <= 0x1p20, "the scale {} is not from 2^-20 to 2^20", given);
  const auto scale = static_cast<float>(given);
  const auto halfway = [&](float toward) { return (Real{scale} + std::nextafter(scale, toward)) / 2; };
  return simplest_between(halfway(0), halfway(2 * scale));
}

/// How one axis is resized.
struct Scaling {
  i64 input, output;
  Fraction scale{};
};

std::vector<Scaling> scalings_of(const Call& call) {
  const Value& x = call.in(0);
  std::vector<Scaling> all;
  for (const i64 extent : x->shape) {
    if (extent < 1 || extent > max_int32)
      refuse("it resizes {}, but extents must be from 1 to {}", to_string(x->shape), max_int32);
    all.push_back({extent, extent});
  }
  const List axes = axes_in(call.integers("axes").value_or(axes_from(0, x->rank())), x->rank());
  const auto given = [&](std::size_t index) { return call.has(index) && call.in(index)->count() > 0; };
  expect(given(2) != given(3), "it needs either scales or sizes");
  const i64 count = call.in(given(2) ? 2 : 3)->count();
  expect(count == std::ssize(axes), "it has {} scales or sizes, but needs {}", count, axes.size());
  const auto scaling = [&](std::size_t i) -> Scaling& { return all[static_cast<std::size_t>(axes[i])]; };

  if (given(2)) {
    const std::vector<double> scales = call.read_reals(2, "scales");
    for (std::size_t i = 0; i < axes.size(); ++i) {
      Scaling& s = scaling(i);
      s.scale = intended_scale(scales[i]);
      s.output = s.input * s.scale.top / s.scale.bottom;
    }
    return all;
  }
  const std::string_view policy = call.string("keep_aspect_ratio_policy", "stretch");
  bool to_batch = axes[0] == 0 && x->follows_batch && policy == "stretch";
  const List sizes = call.read_shape(3, "sizes", to_batch);
  std::optional<Fraction> common;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    expect(sizes[i] >= 1 && sizes[i] <= max_int32, "the size {} is not from 1 to {}", sizes[i], max_int32);
    Scaling& s = scaling(i);
    s.output = sizes[i];
    s.scale = {s.output, s.input};
    if (!common || (s.output * common->bottom < common->top * s.input) == (policy == "not_larger"))
      common = s.scale;
  }
  for (std::size_t i = 0; policy != "stretch" && i < axes.size(); ++i) {
    Scaling& s = scaling(i);
    s.scale = *common;
    s.output = (s.input * common->top + common->bottom / 2) / common->bottom;
  }
  return all;
}

/// Output index `i` lies at `(i * step + offset) / divisor` of the input.
struct Coordinates {
  i64 step = 1, offset = 0, divisor = 1;
};

Coordinates coordinates_of(const Scaling& s, std::string_view mode) {
  const auto [top, bottom] = s.scale;
  if (mode == "asymmetric") return {bottom, 0, top};
  if (s.output <= 1 && (mode == "align_corners" || mode == "pytorch_half_pixel")) return {};
  if (mode == "align_corners") return {s.input - 1, 0, s.output - 1};
  if (mode == "tf_half_pixel_for_nn") return {2 * bottom, bottom, 2 * top};
  const i64 centring = mode == "half_pixel_symmetric" ? s.input * top - s.output * bottom : 0;
  return {2 * bottom, bottom - top + centring, 2 * top};
}

/// The coordinates whose floor is the index that `mode` rounds to.
Coordinates rounded(Coordinates c, std::string_view mode) {
  if (mode == "ceil") c.offset += c.divisor - 1;
  if (mode.starts_with("round"))
    c = {2 * c.step, 2 * c.offset + c.divisor - (mode == "round_prefer_floor" ? 1 : 0), 2 * c.divisor};
  const i64 factor = std::gcd(c.step, c.divisor);
  return {c.step / factor, floor_div(c.offset, factor), c.divisor / factor};
}

Coordinates in_lowest_terms(const Coordinates& c) {
  const i64 factor = std::gcd(std::gcd(c.step, c.offset), c.divisor);
  return {c.step / factor, c.offset / factor, c.divisor / factor};
}

Value resize_op(Call& call) {
  const Value& x = call.in(0);
  const bool is_linear = call.string("mode", "nearest") == "linear", antialias = call.flag("antialias");
  Resample all{.shape{}, .step{}, .offset{}, .divisor{}, .border = Border::edge};
  Resize spatial;
  bool changes = false;
  for (const Scaling& s : scalings_of(call)) {
    Coordinates c;
    if (s.scale.top != s.scale.bottom) {
      c = coordinates_of(s, call.string("coordinate_transformation_mode", "half_pixel"));
      c = is_linear ? in_lowest_terms(c) : rounded(c, call.string("nearest_mode", "round_prefer_floor"));
      if (std::max({c.step, std::abs(c.offset), c.divisor, s.output}) > max_int32)
        refuse("its coordinates from {} to {} do not fit 32 bits", s.input, s.output);
      if (is_linear && (all.shape.size() < 2 || x->rank() > 5))
        refuse("it interpolates axis {} of {}, but only one to three axes after the channels can be",
               all.shape.size(), to_string(x->shape));
      if (is_linear && antialias && s.scale.top < s.scale.bottom)
        refuse("it shrinks with antialias, which is not supported");
      changes = true;
    }
    if (all.shape.size() >= 2) {
      spatial.output.push_back(s.output);
      spatial.step.push_back(c.step);
      spatial.offset.push_back(c.offset);
      spatial.divisor.push_back(c.divisor);
    }
    all.shape.push_back(s.output);
    all.step.push_back(c.step);
    all.offset.push_back(c.offset);
    all.divisor.push_back(c.divisor);
  }
  if (!changes) return x;
  if (is_linear) return call.builder.add(spatial, {call.floats(0)});
  return call.builder.resample(x, all);
}

// Resize's `cubic_coeff_a`, `extrapolation_value` and `roi` serve only the modes that are refused. For linear
// interpolation, `exclude_outside` gives the same result as clamping.
constexpr Operator resample_table[] = {
    {"Pad", 4, "mode=constant|reflect|edge|wrap", pad_op},
    {"Resize", 4,
     "antialias axes cubic_coeff_a exclude_outside extrapolation_value mode=nearest|linear "
     "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|"
     "asymmetric|tf_half_pixel_for_nn keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
     "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
     resize_op},
};

}  // namespace

std::span<const Operator> resample_operators() { return resample_table; }

}  // namespace kstamp::graph::onnx
