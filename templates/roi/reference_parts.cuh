// What the references of the RoI ops and of their gradients share. Positions are worked out in the boxes'
// type, as the ops are defined.
#pragma once

#include "check/values.cuh"
#include "roi/reference_problem.cuh"

// One element of the forward output. Axis 0 is the rows, and axis 1 the columns.
struct Element {
  const RoiReferenceProblem& problem;
  DType dtype;
  i64 roi;
  i64 channel;
  i64 bin[2];

  __device__ Element(const RoiReferenceProblem& of, i64 index)
      : problem(of), dtype(static_cast<DType>(of.dtype)) {
    const i64 bins = of.pooled[0] * of.pooled[1];
    const i64 within = index % (bins * of.channels);
    const i64 flat_bin = of.channels_last ? within / of.channels : within % bins;
    roi = index / (bins * of.channels);
    channel = of.channels_last ? within % of.channels : within / bins;
    bin[0] = flat_bin / of.pooled[1];
    bin[1] = flat_bin % of.pooled[1];
  }

  __device__ Element(const RoiReferenceProblem& of, i64 box, i64 plane, i64 flat_bin)
      : problem(of),
        dtype(static_cast<DType>(of.dtype)),
        roi(box),
        channel(plane),
        bin{flat_bin / of.pooled[1], flat_bin % of.pooled[1]} {}

  __device__ f64 field(int which) const {
    const i64 at = roi * problem.roi_strides[0] + which * problem.roi_strides[1];
    return read_value(problem.rois, dtype == DType::f64 ? DType::f64 : DType::f32, at);
  }
  __device__ f64 corner(int axis, int end) const { return field(2 - axis + 2 * end); }
  __device__ bool has_image() const { return trunc(field(0)) >= 0 && trunc(field(0)) < problem.batch; }

  __device__ i64 argmax_offset() const {
    const i64* strides = problem.argmax_strides;
    return roi * strides[0] + channel * strides[1] + bin[0] * strides[2] + bin[1] * strides[3];
  }

  __device__ f64 pixel(i64 image, i64 y, i64 x) const {
    const i64* strides = problem.input_strides;
    return read_value(problem.input, dtype,
                      image * strides[0] + channel * strides[1] + y * strides[2] + x * strides[3]);
  }
};

// A bin's samples along one axis. Only those from `first` to before `end` can meet the image.
template <class Real>
struct SampleLine {
  Real start = 0;
  Real size = 0;
  i64 count = 0;
  i64 first = 0;
  i64 end = 0;

  __device__ SampleLine(const Element& element, int axis) {
    const RoiReferenceProblem& problem = element.problem;
    const bool adaptive = problem.sampling_ratio <= 0;
    const auto pixels = static_cast<f64>(problem.extents[axis]);
    Real corners[2];
    for (int which = 0; which < 2; ++which) {
      corners[which] = fma(static_cast<Real>(element.corner(axis, which)), static_cast<Real>(problem.scale),
                           static_cast<Real>(problem.aligned ? -0.5 : 0.0));
      const bool is_far = corners[which] < -0x1p22 || corners[which] > pixels + 0x1p22;
      if (!isfinite(corners[which]) || (adaptive && is_far) || pixels == 0) return;
    }
    Real extent = corners[1] - corners[0];
    if (!problem.aligned && extent < 1) extent = 1;
    size = extent / static_cast<Real>(problem.pooled[axis]);
    start = fma(static_cast<Real>(element.bin[axis]), size, corners[0]);
    end = count = adaptive ? static_cast<i64>(ceil(size)) : problem.sampling_ratio;
    if (adaptive && count > 1) {
      constexpr f64 margin = 8;
      const f64 step = static_cast<f64>(size) / count;
      first = larger<i64>(static_cast<i64>((-margin - start) / step), 0);
      end = smaller(static_cast<i64>((pixels + margin - start) / step), count);
    }
  }

  __device__ f64 position(i64 sample) const {
    return start + static_cast<Real>(sample + 0.5) * size / static_cast<Real>(count);
  }
};

// The roundings in one weight of RoI align, in a kernel and here.
constexpr f64 WEIGHT_ROUNDINGS = 10;

// Calls `visit(y, x, weight)` for the four pixels of each sample that meets the image.
template <class Real, class Visit>
__device__ void for_each_corner(const Element& element, const SampleLine<Real>& rows,
                                const SampleLine<Real>& columns, Visit visit) {
  const auto height = static_cast<f64>(element.problem.extents[0]);
  const auto width = static_cast<f64>(element.problem.extents[1]);
#pragma unroll 1
  for (i64 i = rows.first; i < rows.end; ++i) {
#pragma unroll 1
    for (i64 j = columns.first; j < columns.end; ++j) {
      f64 y = rows.position(i);
      f64 x = columns.position(j);
      if (!(y >= -1 && y <= height && x >= -1 && x <= width)) continue;
      y = fmin(fmax(y, 0.0), height - 1);
      x = fmin(fmax(x, 0.0), width - 1);
#pragma unroll 1
      for (int corner = 0; corner < 4; ++corner) {
        const bool below = corner / 2 == 1;
        const bool right = corner % 2 == 1;
        const f64 weight =
            (below ? y - floor(y) : 1 - (y - floor(y))) * (right ? x - floor(x) : 1 - (x - floor(x)));
        visit(static_cast<i64>(fmin(floor(y) + below, height - 1)),
              static_cast<i64>(fmin(floor(x) + right, width - 1)), weight);
      }
    }
  }
}
