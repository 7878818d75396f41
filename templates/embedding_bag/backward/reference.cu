// The reference of an embedding bag's gradients, for one table or many, in f64 and in the order of the bags.
// It takes no constants. A thread owns one column of every `classes`-th row, or one weight, and reads all the
// bags for it. A sparse gradient has one block for each table, with WINDOW_BYTES of shared memory.
#include "embedding_bag/backward/layout.cuh"
#include "embedding_bag/reference.cuh"
#include "ptx/block.cuh"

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

// The rows of a table's gradient: all of the table's, or those that `listed` names in rising order.
struct Rows {
  Expected* values;
  const Expected* listed;
  i64 count;

  __device__ i64 row_at(i64 place) const {
    return listed == nullptr ? place : static_cast<i64>(listed[place].value);
  }
  __device__ i64 place_of(i64 row) const {
    if (listed == nullptr) return row;
    i64 place = 0;
    for (i64 end = count; end - place > 1;) {
      const i64 middle = (place + end) / 2;
      (row_at(middle) <= row ? place : end) = middle;
    }
    return place;
  }
};

__device__ inline void add_bag(const Bags& bags, i64 bag, i64 own_class, i64 classes, i64 column,
                               const Rows& rows) {
  const BagOperands& in = bags.in;
  const auto [begin, end] = bags.extent_of(bag);
  const auto owns = [&](i64 row) { return (row & (classes - 1)) == own_class && !bags.is_skipped(row); };

  i64 winner = -1;
  if (bags.mode == Mode::max) {
    winner = read_integer(in.argmax.data, bags.types.index,
                          bag * in.argmax.stride + column * in.argmax.column_stride);
    if (!owns(winner)) return;
  }
  i64 count = 0;
#pragma unroll 1
  for (i64 position = begin; position < end; ++position) {
    const i64 row = bags.row_at(position);
    if (!owns(row) || (bags.mode == Mode::max && row != winner)) continue;
    f64 term = bags.read(in.output, bag, bags.first_column + column) * bags.weight_at(position);
    if (bags.mode == Mode::mean) {
      const bool is_counted = count > 0;
#pragma unroll 1
      for (i64 other = begin; !is_counted && other < end; ++other)
        count += bags.is_skipped(bags.row_at(other)) ? 0 : 1;
      term /= count;
    }
    add(rows.values[rows.place_of(row) * bags.dim + column], term);
    if (bags.mode == Mode::max) return;
  }
}

__device__ inline void table_column(const Bags& bags, i64 own_class, i64 classes, i64 column,
                                    const Rows& rows) {
  const auto for_each_own = [&](const auto& visit) {
    const bool is_dense = rows.listed == nullptr;
    for (i64 place = is_dense ? own_class : 0; place < rows.count; place += is_dense ? classes : 1) {
      if ((rows.row_at(place) & (classes - 1)) == own_class) visit(rows.values[place * bags.dim + column]);
    }
  };
  for_each_own([](Expected& place) { place = {0, 0}; });
#pragma unroll 1
  for (i64 bag = 0; bag < bags.in.num_bags; ++bag) add_bag(bags, bag, own_class, classes, column, rows);

  // Kernels add runs of neighbours, so each addition rounds a difference of two running sums. A term is such
  // a difference too; a weight rounds it once, and a mean twice.
  const int roundings = bags.mode == Mode::mean ? 3 : bags.in.weights.data != nullptr ? 2 : 1;
  for_each_own([&](Expected& place) {
    Running running;
    memcpy(&running, &place, sizeof running);
    if (running.terms == 0) return;
    place = rounded_once(bags.types.values, running.sum,
                         bags.roundoff() * roundings * running.terms * 2 * running.peak);
  });
}

struct Window {
  i64 first_row;
  i64 listed;
  i64 later_rows[LISTING_THREADS];  // The least row past the window that each thread met.
  u32 is_read[WINDOW_WORDS];
};
static_assert(sizeof(Window) == WINDOW_BYTES);

// Lists the rows that some bag reads, a window of rows at a time, and returns how many they are.
__device__ inline i64 list_rows(const Bags& bags, Expected* listed) {
  Window& window = *reinterpret_cast<Window*>(dynamic_shared());
  const i64 no_row = bags.in.num_embeddings;
  if (threadIdx.x == 0) window.first_row = window.listed = 0;
  for (int word = threadIdx.x; word < WINDOW_WORDS; word += LISTING_THREADS) window.is_read[word] = 0;
  __syncthreads();
  for (i64 first = 0; first < no_row; first = window.first_row) {
    i64 later = no_row;
    for (i64 bag = threadIdx.x; bag < bags.in.num_bags; bag += LISTING_THREADS) {
      const auto [begin, end] = bags.extent_of(bag);
      for (i64 position = begin; position < end; ++position) {
        const i64 row = bags.row_at(position);
        if (bags.is_skipped(row) || row < first) continue;
        if ((row - first) / 32 < WINDOW_WORDS) {
          atomicOr(&window.is_read[(row - first) / 32], 1u << (row - first) % 32);
        } else {
          later = smaller(later, row);
        }
      }
    }
    window.later_rows[threadIdx.x] = later;
    __syncthreads();
    if (threadIdx.x == 0) {
      for (int word = 0; word < WINDOW_WORDS; ++word) {
        for (u32& bits = window.is_read[word]; bits != 0; bits &= bits - 1)
          listed[window.listed++] = {static_cast<f64>(first + 32 * word + __ffs(bits) - 1), 0};
      }
      for (const i64 row : window.later_rows) later = smaller(later, row);
      window.first_row = later;
    }
    __syncthreads();
  }
  return window.listed;
}

__device__ inline Rows sparse_rows(const Bags& bags, const ExpectedGradients& wanted) {
  Expected* const values = static_cast<Expected*>(wanted.table);
  Expected* const listed = static_cast<Expected*>(wanted.rows);
  const i64 count = list_rows(bags, listed);
  if (threadIdx.x == 0) *static_cast<Expected*>(wanted.count) = {static_cast<f64>(count), 0};
  const i64 room = smaller(bags.in.num_embeddings, bags.in.total_indices);
  for (i64 place = count + threadIdx.x; place < room; place += LISTING_THREADS) listed[place] = {-1, 0};
  for (i64 at = count * bags.dim + threadIdx.x; at < room * bags.dim; at += LISTING_THREADS)
    values[at] = {0, 0};
  return {values, listed, count};
}

__device__ inline Expected weight(const Bags& bags, i64 position) {
  const BagOperands& in = bags.in;
  const i64 row = bags.row_at(position);
  if (bags.is_skipped(row)) return {0, 0};
  const i64 first_bag = bags.length > 0 ? position / bags.length : 0;
  f64 sum = 0;
  f64 magnitude = 0;
  i64 terms = 0;
#pragma unroll 1
  for (i64 bag = first_bag; bag < (bags.length > 0 ? first_bag + 1 : in.num_bags); ++bag) {
    const auto [begin, end] = bags.extent_of(bag);
    if (position < begin || position >= end) continue;
#pragma unroll 1
    for (i64 column = 0; column < bags.dim; ++column, ++terms) {
      const f64 term =
          bags.read(in.table, row, column) * bags.read(in.output, bag, bags.first_column + column);
      sum += term;
      magnitude += fabs(term);
    }
  }
  return terms == 0 ? Expected{0, 0}
                    : rounded_once(bags.types.values, sum, bags.roundoff() * terms * magnitude);
}

__device__ inline void differentiate(const Bags& bags, const ExpectedGradients& wanted) {
  const Rows rows = wanted.count != nullptr
                        ? sparse_rows(bags, wanted)
                        : Rows{static_cast<Expected*>(wanted.table), nullptr, bags.in.num_embeddings};
  if (rows.values != nullptr && bags.dim > 0) {
    // Every thread reads all the indices, so there are only as many as the rows are worth.
    constexpr i64 ROWS_PER_THREAD = 256;
    i64 classes = 1;
    while (2 * classes <= smaller(rows.count / ROWS_PER_THREAD, grid_threads() / bags.dim)) classes *= 2;
    for (i64 at = grid_thread(); at < classes * bags.dim; at += grid_threads())
      table_column(bags, at / bags.dim, classes, at % bags.dim, rows);
  }
  if (wanted.weights != nullptr) {
    for (i64 at = grid_thread(); at < bags.in.total_indices; at += grid_threads())
      static_cast<Expected*>(wanted.weights)[at] = weight(bags, at);
  }
}

extern "C" __global__ void __launch_bounds__(LISTING_THREADS)
    reference(const __grid_constant__ BagOperands in, ExpectedGradients wanted, i64 dim, Types types,
              Mode mode) {
  differentiate(bags_of(in, dim, types, mode), wanted);
}

// blockIdx.y is the table.
extern "C" __global__ void __launch_bounds__(LISTING_THREADS)
    tables_reference(const __grid_constant__ TableList list,
                     const __grid_constant__ ExpectedGradientList wanted, Types types, Mode mode) {
  differentiate(bags_of(list, blockIdx.y, types, mode), wanted.tables[blockIdx.y]);
}
