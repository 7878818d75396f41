// The reference of an embedding bag's gradients, in f64 and in the order of the bags. It takes no constants.
// A thread owns one column of every `classes`-th row, or one weight, and reads all the bags for it.
#include "embedding_bag/reference.cuh"

struct Problem {
  const BagOperands& in;
  i64 dim;
  DType dtype;
  DType index_dtype;
  DType offset_dtype;
  Mode mode;

  __device__ i64 row_at(i64 position) const { return read_integer(in.indices, index_dtype, position); }
  __device__ f64 read(const BagTensor& matrix, i64 row, i64 column) const {
    return read_value(matrix.data, dtype, row * matrix.stride + column * matrix.column_stride);
  }
  // The accumulator's, and this kernel's own.
  __device__ f64 roundoff() const {
    return unit_roundoff(dtype == DType::f64 ? dtype : DType::f32) + unit_roundoff(DType::f64);
  }
};

// An element of the table's gradient while it is added up, in the place of its `Expected`.
struct Running {
  f64 sum;
  f32 peak;  // Of the running sum's magnitude.
  u32 terms;
};
static_assert(sizeof(Running) == sizeof(Expected));

__device__ inline void add(Expected& place, f64 term) {
  Running running;
  memcpy(&running, &place, sizeof running);
  running.sum += term;
  running.peak = larger(running.peak, static_cast<f32>(smaller(fabs(running.sum), 0x1p127)));
  ++running.terms;
  memcpy(&place, &running, sizeof running);
}

__device__ inline void add_bag(const Problem& problem, i64 bag, i64 first_row, i64 classes, i64 column,
                               Expected* table) {
  const BagOperands& in = problem.in;
  const auto [begin, end] = extent_of(in, problem.offset_dtype, bag);
  const auto owns = [&](i64 row) { return (row & (classes - 1)) == first_row && !is_skipped(in, row); };

  i64 winner = -1;
  if (problem.mode == Mode::max) {
    winner = read_integer({in.argmax.data, 1, 0}, problem.index_dtype,
                          bag * in.argmax.stride + column * in.argmax.column_stride);
    if (!owns(winner)) return;
  }
  i64 count = 0;
#pragma unroll 1
  for (i64 position = begin; position < end; ++position) {
    const i64 row = problem.row_at(position);
    if (!owns(row) || (problem.mode == Mode::max && row != winner)) continue;
    f64 term = problem.read(in.output, bag, column);
    if (in.weights.data != nullptr) term *= problem.read(in.weights, position, 0);
    if (problem.mode == Mode::mean) {
      const bool is_counted = count > 0;
#pragma unroll 1
      for (i64 other = begin; !is_counted && other < end; ++other)
        count += is_skipped(in, problem.row_at(other)) ? 0 : 1;
      term /= count;
    }
    add(table[row * problem.dim + column], term);
    if (problem.mode == Mode::max) return;
  }
}

__device__ inline void table_column(const Problem& problem, i64 first_row, i64 classes, i64 column,
                                    Expected* table) {
  const BagOperands& in = problem.in;
  for (i64 row = first_row; row < in.num_embeddings; row += classes)
    table[row * problem.dim + column] = {0, 0};
#pragma unroll 1
  for (i64 bag = 0; bag < in.num_bags; ++bag) add_bag(problem, bag, first_row, classes, column, table);

  // Kernels add runs of neighbours, so each addition rounds a difference of two running sums. A term is such
  // a difference too; a weight rounds it once, and a mean twice.
  const int roundings = problem.mode == Mode::mean ? 3 : in.weights.data != nullptr ? 2 : 1;
  for (i64 row = first_row; row < in.num_embeddings; row += classes) {
    Expected& place = table[row * problem.dim + column];
    Running running;
    memcpy(&running, &place, sizeof running);
    if (running.terms == 0) continue;
    place = rounded_once(problem.dtype, running.sum,
                         problem.roundoff() * roundings * running.terms * 2 * running.peak);
  }
}

__device__ inline Expected weight(const Problem& problem, i64 position) {
  const BagOperands& in = problem.in;
  const i64 row = problem.row_at(position);
  if (is_skipped(in, row)) return {0, 0};
  const bool is_lookup = in.offsets.data == nullptr;
  f64 sum = 0;
  f64 magnitude = 0;
  i64 terms = 0;
#pragma unroll 1
  for (i64 bag = is_lookup ? position : 0; bag < (is_lookup ? position + 1 : in.num_bags); ++bag) {
    const auto [begin, end] = extent_of(in, problem.offset_dtype, bag);
    if (position < begin || position >= end) continue;
#pragma unroll 1
    for (i64 column = 0; column < problem.dim; ++column, ++terms) {
      const f64 term = problem.read(in.table, row, column) * problem.read(in.output, bag, column);
      sum += term;
      magnitude += fabs(term);
    }
  }
  return terms == 0 ? Expected{0, 0}
                    : rounded_once(problem.dtype, sum, problem.roundoff() * terms * magnitude);
}

// A tensor that the problem does not take is null. `classes` is a power of two.
extern "C" __global__ void reference(const __grid_constant__ BagOperands in, BagGradients gradients, i64 dim,
                                     DType dtype, DType index_dtype, DType offset_dtype, Mode mode,
                                     i64 classes) {
  const Problem problem{in, dim, dtype, index_dtype, offset_dtype, mode};
  if (gradients.table.data != nullptr) {
    for (i64 at = grid_thread(); at < classes * dim; at += grid_threads()) {
      table_column(problem, at / dim, classes, at % dim, static_cast<Expected*>(gradients.table.data));
    }
  }
  if (gradients.weights.data != nullptr) {
    for (i64 at = grid_thread(); at < in.total_indices; at += grid_threads()) {
      static_cast<Expected*>(gradients.weights.data)[at] = weight(problem, at);
    }
  }
}
