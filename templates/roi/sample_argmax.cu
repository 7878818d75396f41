// A trial's argmax: where RoI pool finds the maxima of random features in the trial's boxes. A feature is a
// hash of its place, so overlapping bins agree on their maxima as they do in a network. It takes no
// constants, and is a loop of all the grid's threads over the elements.
#include "check/mix.cuh"
#include "roi/reference_parts.cuh"

// The pixels of a bin along one axis that are searched: all, or some of a large bin.
struct Search {
  int first;
  int end;
  int step;

  __device__ Search(const Element& element, int axis) {
    constexpr int most_pixels = 8;
    const RoiReferenceProblem& problem = element.problem;
    const f64 start = round(element.corner(axis, 0) * problem.scale);
    const f64 extent = fmax(round(element.corner(axis, 1) * problem.scale) - start + 1, 1.0);
    const f64 size = extent / problem.pooled[axis];
    // A NaN becomes 0.
    const auto clipped = [&](f64 offset) {
      return static_cast<int>(fmin(fmax(start + offset, 0.0), static_cast<f64>(problem.extents[axis])));
    };
    first = clipped(floor(element.bin[axis] * size));
    end = clipped(ceil((element.bin[axis] + 1) * size));
    step = (end - first + most_pixels - 1) / most_pixels;
  }
};

extern "C" __global__ void sample_argmax(const __grid_constant__ RoiReferenceProblem problem, i32* argmax) {
  const i64 count = problem.num_rois * problem.channels * problem.pooled[0] * problem.pooled[1];
  for (i64 index = grid_thread(); index < count; index += grid_threads()) {
    const Element element(problem, index);
    const Search rows(element, 0);
    const Search columns(element, 1);
    const i64 image = element.has_image() ? static_cast<i64>(element.field(0)) : 0;
    const u64 plane = mix(image * problem.channels + element.channel + 1);
    i64 winner = -1;
    u64 best = 0;
#pragma unroll 1
    for (int y = rows.first; y < rows.end; y += rows.step) {
#pragma unroll 1
      for (int x = columns.first; x < columns.end; x += columns.step) {
        const i64 pixel = y * problem.extents[1] + x;
        const u64 feature = mix(plane + pixel);
        if (feature < best) continue;
        best = feature;
        winner = pixel;
      }
    }
    argmax[element.argmax_offset()] = static_cast<i32>(winner);
  }
}
