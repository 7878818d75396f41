// The embedding bag's reference, in f64 and in the order of the indices. It takes no constants; it is a loop
// of all the grid's threads over the output's elements.
#include "embedding_bag/reference.cuh"

// A tensor that the problem does not take is null.
extern "C" __global__ void reference(const __grid_constant__ BagOperands in, i64 dim, DType dtype,
                                     DType index_dtype, DType offset_dtype, Mode mode) {
  for (i64 at = grid_thread(); at < in.num_bags * dim; at += grid_threads()) {
    const i64 bag = at / dim;
    const auto [begin, end] = extent_of(in, offset_dtype, bag);

    i64 count = 0;
    i64 winner = -1;
    f64 best = 0;
    f64 sum = 0;
    f64 magnitude = 0;
    f64 least_sum = 0;
    f64 most_sum = 0;
#pragma unroll 1
    for (i64 position = begin; position < end; ++position) {
      const i64 row = read_integer(in.indices, index_dtype, position);
      if (is_skipped(in, row)) continue;
      f64 value = read_value(in.table.data, dtype, row * in.table.stride + at % dim * in.table.column_stride);
      if (in.weights.data != nullptr)
        value *= read_value(in.weights.data, dtype, position * in.weights.stride);
      if (count++ == 0 || value > best) {
        best = value;
        winner = row;
      }
      sum += value;
      magnitude += fabs(value);
      least_sum = smaller(least_sum, sum);
      most_sum = larger(most_sum, sum);
    }

    // Kernels add runs of neighbours, so each addition, and a mean's division, rounds a difference of two
    // running sums. Products are rounded too, and this sum has roundings of its own.
    const f64 rounded = count * (most_sum - least_sum) + magnitude;
    const f64 roundoff = unit_roundoff(dtype == DType::f64 ? dtype : DType::f32) + unit_roundoff(DType::f64);
    const f64 divisor = mode == Mode::mean && count > 0 ? count : 1;
    const Expected added = rounded_once(dtype, sum / divisor, roundoff * rounded / divisor);
    static_cast<Expected*>(in.output.data)[at] = mode == Mode::max || count == 0 ? Expected{best, 0} : added;
    if (in.argmax.data != nullptr) static_cast<Expected*>(in.argmax.data)[at] = {static_cast<f64>(winner), 0};
  }
}
