// What the gradients of RoI pool and RoI align should be. It takes no constants; each kernel is a loop of the
// grid's blocks over the planes of grad_input, to which a block's threads add every term in f64.
#include "roi/reference_parts.cuh"

// `terms_of(element, add)` calls `add(pixel, term)` for each term of an element of grad_output.
template <class Terms>
__device__ void sum_planes(const RoiReferenceProblem& problem, Expected* grad_input, f64 term_roundings,
                           Terms terms_of) {
  const auto dtype = static_cast<DType>(problem.dtype);
  const f64 roundoff =
      unit_roundoff(dtype == DType::f64 ? DType::f64 : DType::f32) + unit_roundoff(DType::f64);
  const i64 pixels = problem.extents[0] * problem.extents[1];
  const i64 bins = problem.pooled[0] * problem.pooled[1];
  for (i64 plane = blockIdx.x; plane < problem.batch * problem.channels; plane += gridDim.x) {
    const i64 image = plane / problem.channels;
    const i64 channel = plane % problem.channels;
    const auto sum_of = [&](i64 pixel) -> Expected& {
      return grad_input[problem.channels_last ? (image * pixels + pixel) * problem.channels + channel
                                              : plane * pixels + pixel];
    };
    const auto for_each_sum = [&](auto visit) {
      for (i64 pixel = threadIdx.x; pixel < pixels; pixel += blockDim.x) visit(sum_of(pixel));
      __syncthreads();
    };
    const auto for_each_term = [&](auto visit) {
      for (i64 roi = 0; roi < problem.num_rois; ++roi) {
        for (i64 bin = threadIdx.x; bin < bins; bin += blockDim.x) {
          const Element element(problem, roi, channel, bin);
          if (trunc(element.field(0)) != static_cast<f64>(image)) break;
          terms_of(element, [&](i64 pixel, f64 term) { visit(sum_of(pixel), term); });
        }
      }
      __syncthreads();
    };

    // First the number and the magnitude of the terms, which bound the error in any order. Then their sum.
    for_each_sum([](Expected& sum) { sum = {0, 0}; });
    for_each_term([](Expected& sum, f64 term) {
      atomicAdd(&sum.value, 1.0);
      atomicAdd(&sum.slack, fabs(term));
    });
    for_each_sum([&](Expected& sum) { sum = {0, (sum.value + term_roundings) * roundoff * sum.slack}; });
    for_each_term([](Expected& sum, f64 term) { atomicAdd(&sum.value, term); });
    for_each_sum([&](Expected& sum) {
      const bool is_exact = sum.slack == 0 || !isfinite(sum.value);
      sum = is_exact ? Expected{sum.value, 0} : rounded_once(dtype, sum.value, sum.slack);
    });
  }
}

__device__ inline f64 gradient_of(const Element& element) {
  return element.pixel(element.roi, element.bin[0], element.bin[1]);
}

extern "C" __global__ void pool_reference(const __grid_constant__ RoiReferenceProblem problem,
                                          Expected* grad_input) {
  sum_planes(problem, grad_input, 0, [&](const Element& element, auto add) {
    for (int field = 1; field < 5; ++field) {
      const f64 scaled = element.dtype == DType::f64
                             ? element.field(field) * problem.scale
                             : static_cast<f32>(element.field(field)) * static_cast<f32>(problem.scale);
      if (!isfinite(scaled)) return;
    }
    const i64 pixel = static_cast<const i32*>(problem.argmax)[element.argmax_offset()];
    if (pixel >= 0 && pixel < problem.extents[0] * problem.extents[1]) add(pixel, gradient_of(element));
  });
}

template <class Real, class Add>
__device__ void spread_bin(const Element& element, Add add) {
  const SampleLine<Real> rows(element, 0);
  const SampleLine<Real> columns(element, 1);
  const f64 share = gradient_of(element) / (static_cast<f64>(rows.count) * static_cast<f64>(columns.count));
  for_each_corner(element, rows, columns, [&](i64 y, i64 x, f64 weight) {
    if (weight != 0) add(y * element.problem.extents[1] + x, weight * share);
  });
}

extern "C" __global__ void align_reference(const __grid_constant__ RoiReferenceProblem problem,
                                           Expected* grad_input) {
  sum_planes(problem, grad_input, WEIGHT_ROUNDINGS, [](const Element& element, auto add) {
    if (element.dtype == DType::f64) {
      spread_bin<f64>(element, add);
    } else {
      spread_bin<f32>(element, add);
    }
  });
}
