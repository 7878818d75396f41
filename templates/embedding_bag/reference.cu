// The embedding bag's reference, for one table or many, in f64 and in the order of the indices. It takes no
// constants; it is a loop of all the grid's threads over the output's elements.
#include "embedding_bag/reference.cuh"

// `width` is the output's.
__device__ inline void reduce(const Bags& bags, i64 width) {
  const BagOperands& in = bags.in;
  for (i64 at = grid_thread(); at < in.num_bags * bags.dim; at += grid_threads()) {
    const i64 bag = at / bags.dim;
    const i64 column = at % bags.dim;
    const auto [begin, end] = bags.extent_of(bag);

    i64 count = 0;
    i64 winner = -1;
    f64 best = 0;
    f64 sum = 0;
    f64 magnitude = 0;
    f64 least_sum = 0;
    f64 most_sum = 0;
#pragma unroll 1
    for (i64 position = begin; position < end; ++position) {
      const i64 row = bags.row_at(position);
      if (bags.is_skipped(row)) continue;
      const f64 value = bags.read(in.table, row, column) * bags.weight_at(position);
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
    const f64 divisor = bags.mode == Mode::mean && count > 0 ? count : 1;
    const Expected added =
        rounded_once(bags.types.values, sum / divisor, bags.roundoff() * rounded / divisor);
    static_cast<Expected*>(in.output.data)[bag * width + bags.first_column + column] =
        bags.mode == Mode::max || count == 0 ? Expected{best, 0} : added;
    if (in.argmax.data != nullptr) static_cast<Expected*>(in.argmax.data)[at] = {static_cast<f64>(winner), 0};
  }
}

extern "C" __global__ void reference(const __grid_constant__ BagOperands in, i64 dim, Types types,
                                     Mode mode) {
  reduce(bags_of(in, dim, types, mode), dim);
}

// blockIdx.y is the table.
extern "C" __global__ void tables_reference(const __grid_constant__ TableList list, i64 width, Types types,
                                            Mode mode) {
  reduce(bags_of(list, blockIdx.y, types, mode), width);
}
