// What RoI pool and RoI align should give. It takes no constants; each kernel is a loop of all the grid's
// threads over the output's elements. Positions are worked out in the boxes' type, as both ops are defined;
// values are compared and added in f64.
#include "roi/reference_parts.cuh"

__device__ inline i64 element_count(const RoiReferenceProblem& problem) {
  return problem.num_rois * problem.channels * problem.pooled[0] * problem.pooled[1];
}

// Whole numbers are held in f64, which has all of them exactly. Returns false for an empty bin.
template <class Real>
__device__ bool bin_edges(const Element& element, int axis, i64* edges) {
  f64 corners[2];
  for (int end = 0; end < 2; ++end) {
    const Real scaled =
        static_cast<Real>(element.corner(axis, end)) * static_cast<Real>(element.problem.scale);
    if (!isfinite(scaled)) return false;
    corners[end] = fmin(fmax(round(static_cast<f64>(scaled)), -0x1p31), 0x1p31 - 1);
  }
  const Real extent = static_cast<Real>(fmax(corners[1] - corners[0] + 1, 1.0));
  const Real size = extent / static_cast<Real>(element.problem.pooled[axis]);
  for (int end = 0; end < 2; ++end) {
    const f64 offset = static_cast<Real>(element.bin[axis] + end) * size;
    const f64 edge = corners[0] + (end == 0 ? floor(offset) : ceil(offset));
    edges[end] = static_cast<i64>(fmin(fmax(edge, 0.0), static_cast<f64>(element.problem.extents[axis])));
  }
  return edges[0] < edges[1];
}

extern "C" __global__ void pool_reference(const __grid_constant__ RoiReferenceProblem problem,
                                          Expected* output, Expected* argmax) {
  for (i64 index = grid_thread(); index < element_count(problem); index += grid_threads()) {
    const Element element(problem, index);
    i64 edges[2][2];
    bool has_pixels = element.has_image();
    for (int axis = 0; axis < 2 && has_pixels; ++axis) {
      has_pixels = element.dtype == DType::f64 ? bin_edges<f64>(element, axis, edges[axis])
                                               : bin_edges<f32>(element, axis, edges[axis]);
    }
    f64 best = 0;
    i64 winner = -1;
    if (has_pixels) {
      const auto image = static_cast<i64>(element.field(0));
      best = -0x1.fffffep127;
#pragma unroll 1
      for (i64 y = edges[0][0]; y < edges[0][1]; ++y) {
#pragma unroll 1
        for (i64 x = edges[1][0]; x < edges[1][1]; ++x) {
          const f64 value = element.pixel(image, y, x);
          if (!(value > best)) continue;
          best = value;
          winner = y * problem.extents[1] + x;
        }
      }
      // The start value rounds to -inf in 16 bits.
      if (winner < 0 && (element.dtype == DType::f16 || element.dtype == DType::bf16)) best *= 0x1p1023;
    }
    output[index] = {best, 0};
    if (argmax != nullptr) argmax[index] = {static_cast<f64>(winner), 0};
  }
}

template <class Real>
__device__ Expected aligned_mean(const Element& element) {
  if (!element.has_image()) return {0, 0};
  const auto image = static_cast<i64>(element.field(0));
  const SampleLine<Real> rows(element, 0);
  const SampleLine<Real> columns(element, 1);
  f64 sum = 0;
  f64 magnitude = 0;
  f64 terms = 0;
  for_each_corner(element, rows, columns, [&](i64 y, i64 x, f64 weight) {
    const f64 term = weight * element.pixel(image, y, x);
    sum += term;
    magnitude += fabs(term);
    ++terms;
  });
  if (terms == 0) return {0, 0};
  // One rounding for each addition and a few for each weight, in the kernel and here.
  // Adaptive samples each meet other pixels, so their errors add up like a random walk.
  const f64 additions = element.problem.sampling_ratio > 0 ? terms : fmin(terms, 4 * sqrt(terms));
  const f64 roundoff = unit_roundoff(sizeof(Real) == 8 ? DType::f64 : DType::f32) + unit_roundoff(DType::f64);
  const f64 samples = static_cast<f64>(rows.count) * static_cast<f64>(columns.count);
  return rounded_once(element.dtype, sum / samples,
                      (additions + WEIGHT_ROUNDINGS) * roundoff * magnitude / samples);
}

extern "C" __global__ void align_reference(const __grid_constant__ RoiReferenceProblem problem,
                                           Expected* output) {
  for (i64 index = grid_thread(); index < element_count(problem); index += grid_threads()) {
    const Element element(problem, index);
    output[index] = element.dtype == DType::f64 ? aligned_mean<f64>(element) : aligned_mean<f32>(element);
  }
}
