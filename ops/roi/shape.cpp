#include <algorithm>

#include "ops/roi/roi.hpp"

namespace kstamp::detail::roi {
namespace {

double count_of(const Axes& extents) {
  return static_cast<double>(extents.n * extents.c * extents.h * extents.w);
}

constexpr i64 Axes::*all_axes[] = {&Axes::n, &Axes::c, &Axes::h, &Axes::w};

}  // namespace

Axes View::extents_at(const Sizes& sizes) const {
  return is_dynamic ? Axes{extents.n, extents.c, sizes[height_size], sizes[width_size]} : extents;
}

Axes View::strides_at(const Sizes& sizes) const {
  Axes steps = stride_units;
  for (const auto axis : all_axes) {
    if (follows_height.*axis == 1) steps.*axis *= sizes[height_size];
    if (follows_width.*axis == 1) steps.*axis *= sizes[width_size];
  }
  return steps;
}

Axes View::stamped_extents() const {
  return is_dynamic ? Axes{extents.n, extents.c, passed, passed} : extents;
}

Axes View::stamped_strides() const {
  Axes steps = strides;
  for (const auto axis : all_axes) {
    if (follows_height.*axis == 1 || follows_width.*axis == 1) steps.*axis = passed;
  }
  return steps;
}

bool View::is_aligned(i64 count, Axes along) const {
  const i64 step = std::min(count, widest_access / element_bytes);
  const auto fits = [&](i64 Axes::*axis) {
    return along.*axis == 1 || extents.*axis <= 1 || stride_units.*axis % step == 0;
  };
  return align % (step * element_bytes) == 0 && fits(&Axes::n) && fits(&Axes::c) && fits(&Axes::h) &&
         fits(&Axes::w);
}

i64 View::channel_vector(i64 most) const {
  i64 vector = has_dense_channels() ? most : 1;
  while (vector > 1 && (extents.c % vector != 0 || !is_aligned(vector, {.c = 1}))) vector /= 2;
  return vector;
}

double Shape::outputs() const { return count_of(output.extents); }

double Shape::input_bytes() const {
  return count_of(input.extents) * static_cast<double>(input.element_bytes);
}

double Shape::output_bytes() const {
  return outputs() * static_cast<double>(output.element_bytes + (has_argmax ? argmax.element_bytes : 0));
}

Footprint typical_footprint(const Shape& shape, i64 extent, i64 bins) {
  // Detectors propose boxes of all scales alike, which makes the mean side about this share of the image's.
  constexpr double side_share = 0.28;
  const double side = side_share * static_cast<double>(extent) + 1;
  const double size = side / static_cast<double>(bins);
  if (shape.is_pool) return {side, size, size + 0.9, 0};
  const double samples = shape.sampling_ratio > 0 ? static_cast<double>(shape.sampling_ratio) : size + 0.5;
  const double bin_pixels = std::min(2 * samples, size + 1.5);
  return {std::min(side + 1, bin_pixels * static_cast<double>(bins)), size, bin_pixels, samples};
}

void add_strides(std::vector<jit::Constant>& constants, std::string_view name, const Axes& strides) {
  constants.push_back({text("{}_STRIDE_N", name), strides.n});
  constants.push_back({text("{}_STRIDE_C", name), strides.c});
  constants.push_back({text("{}_STRIDE_H", name), strides.h});
  constants.push_back({text("{}_STRIDE_W", name), strides.w});
}

void pass_extents(Binding& binding, const Axes& extents) {
  binding.pass(std::array{static_cast<int>(extents.h), static_cast<int>(extents.w)});
}

void pass_strides(Binding& binding, const Axes& strides) {
  binding.pass(std::array{strides.n, strides.c, strides.h});
}

std::vector<jit::Constant> geometry_constants(const Shape& shape) {
  std::vector<jit::Constant> constants{
      {"T", type_of(shape.dtype)},
      {"POOL", shape.is_pool},
      {"ALIGNED", shape.aligned},
      int_constant("SAMPLING_RATIO", shape.sampling_ratio),
      int_constant("HEIGHT", shape.input.stamped_extents().h),
      int_constant("WIDTH", shape.input.stamped_extents().w),
      // With no bins a gradient is still written, by a kernel that is given no boxes.
      int_constant("POOLED_H", std::max<i64>(shape.output.extents.h, 1)),
      int_constant("POOLED_W", std::max<i64>(shape.output.extents.w, 1)),
      {"ROI_STRIDE", shape.roi_strides[0]},
      {"FIELD_STRIDE", shape.roi_strides[1]},
      {"SCALE", shape.spatial_scale},
  };
  if (shape.dtype != DType::f64) constants.back().value = static_cast<float>(shape.spatial_scale);
  return constants;
}

std::vector<jit::Constant> shared_constants(const Shape& shape) {
  std::vector<jit::Constant> constants = geometry_constants(shape);
  constants.push_back({"ARGMAX", shape.has_argmax});
  constants.push_back(int_constant("CHANNELS", shape.input.extents.c));
  add_strides(constants, "OUTPUT", shape.output.strides);
  add_strides(constants, "ARGMAX", shape.argmax.strides);
  return constants;
}

}  // namespace kstamp::detail::roi
