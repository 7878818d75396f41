// The boxes of trials.
#include <algorithm>
#include <cmath>

#include "base/random.hpp"
#include "ops/roi/roi.hpp"

namespace kstamp::detail::roi {

std::vector<double> random_boxes(const Shape& shape, const Sizes& sizes, std::uint64_t seed) {
  constexpr double smallest_side = 32;
  SplitMix64 random(seed);
  const Axes extents = shape.input.extents_at(sizes);
  std::vector<double> fields;
  for (i64 box = 0; box < sizes[num_rois_size]; ++box) {
    const auto draw_side = [&](i64 extent) {
      const double whole = static_cast<double>(std::max<i64>(extent, 1)) / shape.spatial_scale;
      // Small images get boxes of several sizes too.
      const double least = std::min(smallest_side, whole / 4);
      const double side = least * std::pow(whole / least, random.unit());
      const double start = random.unit() * (whole - side);
      return std::pair(start, start + side);
    };
    const double image = std::floor(random.unit() * static_cast<double>(sizes[batch_size]));
    const auto [left, right] = draw_side(extents.w);
    const auto [top, bottom] = draw_side(extents.h);
    fields.insert(fields.end(), {image, left, top, right, bottom});
  }
  return fields;
}

}  // namespace kstamp::detail::roi
