// The per-sample weights' gradient: the dot product of each index's row with its bag's gradient.
//
// Constants: those of scratch.cuh; T, Index and Offset; DIM, which is 0 where the tables' widths differ;
// VECTOR, the columns in one access to either matrix; DOT_LANES, the threads that share a position.
#include <common/types.cuh>

#include "common/numeric.cuh"
#include "embedding_bag/backward/scratch.cuh"

using Wide = Accumulator<T>;
static_assert(DIM % VECTOR == 0 && 32 % DOT_LANES == 0);

// This thread's part of the product.
__device__ __forceinline__ Wide dot(const Operands& in, i64 row, i64 bag) {
  Wide sum = 0;
#pragma unroll 4
  for (int column = threadIdx.x % DOT_LANES * VECTOR; column < width_of<DIM>(in);
       column += DOT_LANES * VECTOR) {
    const auto values = load_widened<VECTOR>(element<const T>(in.table, row, column));
    const auto gradients = load_widened<VECTOR>(element<const T>(in.output, bag, column));
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) sum += values.at[i] * gradients.at[i];
  }
  return sum;
}

extern "C" __global__ void __launch_bounds__(WEIGHTS_THREADS)
    write_weights(const __grid_constant__ Tables tables, const __grid_constant__ Memory memory) {
  const Job job = find_job<T>(tables, memory);
  const Operands& in = job.in;
  const Scratch& scratch = job.scratch;
  const i64 position = i64{job.place.block} * (WEIGHTS_THREADS / DOT_LANES) + threadIdx.x / DOT_LANES;
  const i64 read = smaller(position, in.total_indices - 1);
  wait_for_prior_kernel();
  release_next_kernel();

  const i64 row = row_of(in, *at_position<const Index>(in, in.indices, read));
  const Count bag = scratch.bag(read);
  const bool overlap = scratch.bags_overlap() != 0;
  Wide sum = bag == NO_BAG ? 0 : dot(in, row, bag);
  if (overlap && row >= 0)
    for_each_bag_of<Offset>(in, read, [&](i64 holder, i64) { sum += dot(in, row, holder); });

#pragma unroll
  for (int step = DOT_LANES / 2; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (position == read && threadIdx.x % DOT_LANES == 0)
    *at_position<T>(in, job.written, position) = narrow<T>(sum);
}
