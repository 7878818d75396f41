// The boxes and the argmax of trials.
#include <algorithm>
#include <cmath>

#include "api/roi/roi.hpp"
#include "base/random.hpp"

namespace kstamp::detail::roi {
namespace {

/// The pixels of a bin along one axis that are searched for its maximum: all, or some of a large bin.
struct Search {
  i64 first;
  i64 end;
  i64 step;
};

std::vector<Search> searches(double from, double to, i64 bins, i64 pixels) {
  constexpr i64 most_pixels = 8;
  const double start = std::round(from);
  const double size = std::max(std::round(to) - start + 1, 1.0) / real(bins);
  const auto clipped = [&](double offset) {
    return static_cast<i64>(std::clamp(start + offset, 0.0, real(pixels)));
  };
  std::vector<Search> all;
  for (i64 bin = 0; bin < bins; ++bin) {
    const i64 first = clipped(std::floor(real(bin) * size));
    const i64 end = clipped(std::ceil(real(bin + 1) * size));
    all.push_back({first, end, ceil_div(end - first, most_pixels)});
  }
  return all;
}

/// A feature is a hash of its place, so overlapping bins agree on their maxima as they do in a network.
double winner(const Search& rows, const Search& columns, i64 width, i64 plane) {
  i64 found = -1;
  std::uint64_t best = 0;
  for (i64 y = rows.first; y < rows.end; y += rows.step) {
    for (i64 x = columns.first; x < columns.end; x += columns.step) {
      const i64 pixel = y * width + x;
      const std::uint64_t feature =
          SplitMix64(static_cast<std::uint64_t>(plane) << 32 | static_cast<std::uint64_t>(pixel)).next();
      if (feature < best) continue;
      best = feature;
      found = pixel;
    }
  }
  return real(found);
}

}  // namespace

std::vector<double> random_boxes(const Shape& shape, const Sizes& sizes, std::uint64_t seed) {
  constexpr double smallest_side = 32;
  SplitMix64 random(seed);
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
    const auto [left, right] = draw_side(shape.input.extents.w);
    const auto [top, bottom] = draw_side(shape.input.extents.h);
    fields.insert(fields.end(), {image, left, top, right, bottom});
  }
  return fields;
}

std::vector<double> random_argmax(const Shape& shape, Layout layout, const std::vector<double>& boxes) {
  // Channels this far apart have the same features, which spares most of the search.
  constexpr i64 period = 11;
  const Axes& input = shape.input.extents;
  const i64 bins = shape.bins();
  const i64 count = std::ssize(boxes) / box_fields;
  const bool channels_last = layout == Layout::channels_last;
  const i64 channel_stride = channels_last ? 1 : bins;
  const i64 bin_stride = channels_last ? input.c : 1;
  std::vector<double> values(static_cast<std::size_t>(count * input.c * bins));
  for (i64 roi = 0; roi < count; ++roi) {
    const double* box = boxes.data() + roi * box_fields;
    const double scale = shape.spatial_scale;
    const std::vector<Search> rows =
        searches(box[2] * scale, box[4] * scale, shape.output.extents.h, input.h);
    const std::vector<Search> columns =
        searches(box[1] * scale, box[3] * scale, shape.output.extents.w, input.w);
    for (i64 channel = 0; channel < input.c; ++channel) {
      const i64 plane = static_cast<i64>(box[0]) * period + channel;
      i64 at = roi * input.c * bins + channel * channel_stride;
      for (const Search& row : rows) {
        for (const Search& column : columns) {
          double* value = values.data() + at;
          *value = channel < period ? winner(row, column, input.w, plane) : value[-period * channel_stride];
          at += bin_stride;
        }
      }
    }
  }
  return values;
}

}  // namespace kstamp::detail::roi
