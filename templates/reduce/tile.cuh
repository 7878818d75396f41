// A thread's share of a reduction, and its loads and stores.
//
// The input is a matrix of vectors. Its kept axes are the columns, and its reduced axes the rows, so each
// column is reduced. A block is COLUMNS by ROWS threads, and a thread holds ITEMS rows of REPEATS columns at
// a time. The rows that a block holds at a time are a chunk.
//
// Constants, besides those four:
//   Statistic                    of statistics.cuh
//   ELEMENTWISE                  whether each element has a result, or only each statistic
//   COLUMN_EXTENTS, ROW_EXTENTS  `PerAxis`, in vectors. The batch is one more axis of the columns
//   VECTOR                       the elements of a vector
//   ALONG_ROWS                   whether the innermost axis in memory is reduced, or kept
//   SHARING                      the elements of a vector that share a statistic
//   SPAN                         how many neighbouring runs of SHARING elements in a row share one
//   INPUT, OUTPUT, OPERANDS      two `View`s, and a `ViewList`
//   EPILOGUE                     the expression of each result
#pragma once

#include "common/store_once.cuh"
#include "ptx/block.cuh"
#include "ptx/opaque.cuh"
#include "reduce/params.cuh"

using Params = ReduceParamsWith<2 + OPERANDS::COUNT>;

constexpr int THREADS = COLUMNS * ROWS;
constexpr int CHUNK = ROWS * ITEMS;
constexpr i64 IMAGE_COLUMNS = COLUMN_EXTENTS::PRODUCT;
constexpr i64 ALL_ROWS = ROW_EXTENTS::PRODUCT;
// The statistics and the results of one vector.
constexpr int STATISTICS = VECTOR / SHARING;
constexpr int RESULTS = ELEMENTWISE ? VECTOR : STATISTICS;

// Signed, so that the compiler may fold an item's distance into the address of its load.
using Row = Choose<(ALL_ROWS < 1 << 30), int, i64>;

template <class Index, i64 EXTENT, i64... EXTENTS, i64 STRIDE, i64... STRIDES>
__device__ __forceinline__ i64 offset_of(Index index, PerAxis<EXTENT, EXTENTS...> /*extents*/,
                                         PerAxis<STRIDE, STRIDES...> /*strides*/) {
  if constexpr (sizeof...(EXTENTS) == 0) {
    return index * STRIDE;
  } else {
    // An unsigned division is shorter.
    using Unsigned = Choose<sizeof(Index) == 4, u32, u64>;
    const auto whole = static_cast<Unsigned>(index);
    return static_cast<i64>(whole % Unsigned{EXTENT}) * STRIDE +
           offset_of(whole / Unsigned{EXTENT}, PerAxis<EXTENTS...>{}, PerAxis<STRIDES...>{});
  }
}

// A thread's columns and rows. Past the last of either it loads that last one again, so that no load is
// conditional and all are in flight together.
template <bool WHOLE_CHUNKS>
struct Place {
  const Params& params;
  int column, row;  // In the block.
  i64 images[REPEATS];
  Choose<(IMAGE_COLUMNS < 1ll << 31), u32, u64> columns[REPEATS];
  bool has_column[REPEATS];
  Row chunk;  // Its first row.

  __device__ __forceinline__ Place(const Params& launch, u32 column_block, int part)
      : params(launch),
        column(ALONG_ROWS ? threadIdx.x / ROWS : threadIdx.x % COLUMNS),
        row((ALONG_ROWS ? threadIdx.x : threadIdx.x / COLUMNS) % ROWS),
        chunk(static_cast<Row>(part) * CHUNK) {
#pragma unroll
    for (int repeat = 0; repeat < REPEATS; ++repeat) {
      const i64 wanted = (i64{column_block} * REPEATS + repeat) * COLUMNS + column;
      has_column[repeat] = wanted < params.columns;
      const u64 index = smaller(wanted, params.columns - 1);
      images[repeat] = index / IMAGE_COLUMNS;
      columns[repeat] = index % IMAGE_COLUMNS;
    }
  }

  __device__ __forceinline__ bool has_item(int item) const {
    return WHOLE_CHUNKS || chunk + row + item * ROWS < static_cast<Row>(ALL_ROWS);
  }

  template <class Tensor>
  __device__ __forceinline__ typename Tensor::Type* address(int repeat, int item) const {
    const auto& tensor = params.tensors[Tensor::INDEX];
    auto* start = static_cast<typename Tensor::Type*>(tensor.address) +
                  ((Tensor::BY_IMAGE ? images[repeat] * tensor.image_stride : 0) +
                   offset_of(columns[repeat], COLUMN_EXTENTS{}, typename Tensor::ColumnStrides{}));
    const Row index = has_item(item) ? chunk + row + item * ROWS : static_cast<Row>(ALL_ROWS - 1);
    return start + offset_of(index, ROW_EXTENTS{}, typename Tensor::RowStrides{});
  }
};

// What a thread holds of one tensor, in vectors of N elements. It holds only once what is broadcast.
template <class Tensor, int N>
struct Held {
  using Access = expression::Access<Tensor, Tensor::WIDTH, Tensor::WIDTH>;
  static constexpr int OWN_REPEATS = Tensor::BY_COLUMN ? REPEATS : 1;
  static constexpr int OWN_ITEMS = Tensor::BY_ROW ? ITEMS : 1;
  static constexpr int ACCESSES = Tensor::STEP == 0 ? 1 : N / Tensor::WIDTH;

  Access accesses[OWN_REPEATS][OWN_ITEMS][ACCESSES];

  // LAST_USE marks the lines to be evicted first.
  template <bool LAST_USE = false, class At>
  __device__ __forceinline__ void load(const At& place) {
    using Bits = typename Access::Bits;
#pragma unroll
    for (int i = 0; i < OWN_REPEATS * OWN_ITEMS * ACCESSES; ++i) {
      const int repeat = i / ACCESSES / OWN_ITEMS;
      const int item = i / ACCESSES % OWN_ITEMS;
      const void* from =
          place.template address<Tensor>(repeat, item) + i % ACCESSES * Tensor::WIDTH * Tensor::STEP;
      Bits& bits = accesses[repeat][item][i % ACCESSES].bits;
      if constexpr (LAST_USE && sizeof(Bits) == 16) {
        bits = bits_as<Bits>(__ldcs(static_cast<const uint4*>(from)));
      } else {
        bits = *static_cast<const Bits*>(from);
      }
    }
  }

  __device__ __forceinline__ Vector<f32, N> widened(int repeat, int item) const {
    Vector<f32, N> wide;
#pragma unroll
    for (int first = 0; first < N; first += Tensor::WIDTH) {
      const auto some = accesses[repeat % OWN_REPEATS][item % OWN_ITEMS][first / Tensor::WIDTH % ACCESSES]
                            .template widened<f32>();
#pragma unroll
      for (int i = 0; i < Tensor::WIDTH; ++i) wide.at[first + i] = some.at[i];
    }
    return wide;
  }
};

using Input = Held<INPUT, VECTOR>;

// The statistics of a thread's columns.
struct Statistics {
  Statistic of[REPEATS][STATISTICS];

  // FIRST is for the first chunk, before which they hold nothing.
  template <bool FIRST, class At>
  __device__ __forceinline__ void add(const At& place, const Input& input) {
    Samples<ITEMS * SHARING, SHARING> samples[STATISTICS];
#pragma unroll
    for (int i = 0; i < STATISTICS * ITEMS; ++i)
      samples[i / ITEMS].is_real[i % ITEMS] = place.has_item(i % ITEMS);
#pragma unroll
    for (int repeat = 0; repeat < REPEATS; ++repeat) {
#pragma unroll
      for (int item = 0; item < ITEMS; ++item) {
        const Vector<f32, VECTOR> values = input.widened(repeat, item);
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) samples[i / SHARING].at[item * SHARING + i % SHARING] = values.at[i];
      }
#pragma unroll
      for (int i = 0; i < STATISTICS; ++i) {
        const Statistic chunk = Statistic::of(samples[i]);
        of[repeat][i] = FIRST ? chunk : of[repeat][i].merged(chunk);
      }
    }
  }

  // Of the chunk of `place` and every `parts`-th after it. The last of them stays in `place` and `input`.
  template <class At>
  __device__ __forceinline__ void scan(At& place, Input& input, int parts) {
#pragma unroll
    for (int i = 0; i < REPEATS * STATISTICS; ++i) of[i / STATISTICS][i % STATISTICS] = Statistic::none();
#pragma unroll 1
    for (;; place.chunk += parts * CHUNK) {
      input.load(place);
      add<false>(place, input);
      if (place.chunk + parts * CHUNK >= static_cast<Row>(ALL_ROWS)) break;
    }
  }
};

template <class List>
struct OperandsOf;

template <class... Tensors>
struct OperandsOf<ViewList<Tensors...>> : Held<Tensors, RESULTS>... {
  // NEXT_CHUNK leaves out those that are the same in every row.
  template <bool NEXT_CHUNK = false, class At>
  __device__ __forceinline__ void load([[maybe_unused]] const At& place) {
    ((NEXT_CHUNK && !Tensors::BY_ROW ? void() : static_cast<Held<Tensors, RESULTS>&>(*this).load(place)),
     ...);
  }

  // Applies the epilogue to one vector of results, and stores it.
  template <class At>
  __device__ __forceinline__ void store(const At& place, int repeat, int item,
                                        Vector<f32, RESULTS> values) const {
    apply(values, static_cast<const Held<Tensors, RESULTS>&>(*this).widened(repeat, item)...);
    if (!place.has_column[repeat] || (ELEMENTWISE && !place.has_item(item))) return;
    OUTPUT::Type* to = place.template address<OUTPUT>(repeat, item);
#pragma unroll
    for (int first = 0; first < RESULTS; first += OUTPUT::WIDTH) {
      Vector<f32, OUTPUT::WIDTH> some;
#pragma unroll
      for (int i = 0; i < OUTPUT::WIDTH; ++i) some.at[i] = values.at[first + i];
      store_narrowed<OUTPUT::WIDTH>(opaque_global(to + first * OUTPUT::STEP), some);
    }
  }

  template <class... Values>
  static __device__ __forceinline__ void apply(Vector<f32, RESULTS>& x, const Values&... operands) {
#pragma unroll
    for (int i = 0; i < RESULTS; ++i)
      x.at[i] = EPILOGUE::apply<f32, sizeof(OUTPUT::Type) == 2>(x.at[i], operands.at[i]...);
  }
};

using Operands = OperandsOf<OPERANDS>;

// Writes the results of whole columns' `statistics`. An elementwise op starts with the chunk that `input` and
// `operands` hold, and goes back from there by `parts` chunks at a time, since the cache still holds what
// was read last. `parts` is 0 if there is no other chunk.
template <bool LAST_USE, class At, class Totals>
__device__ __forceinline__ void write_results(At& place, const Totals& statistics, Input& input,
                                              Operands& operands, int parts) {
  constexpr auto COUNT = static_cast<f32>(ALL_ROWS * SHARING * SPAN);
  decltype(statistics.of[0][0].finished(0, 0)) results[REPEATS][STATISTICS];
#pragma unroll
  for (int i = 0; i < REPEATS * STATISTICS; ++i) {
    results[i / STATISTICS][i % STATISTICS] =
        statistics.of[i / STATISTICS][i % STATISTICS].finished(COUNT, place.params.eps);
  }

  if constexpr (ELEMENTWISE) {
#pragma unroll 1
    while (true) {
#pragma unroll
      for (int slot = 0; slot < REPEATS * ITEMS; ++slot) {
        const Vector<f32, VECTOR> loaded = input.widened(slot / ITEMS, slot % ITEMS);
        Vector<f32, RESULTS> values;
#pragma unroll
        for (int i = 0; i < RESULTS; ++i) values.at[i] = results[slot / ITEMS][i / SHARING](loaded.at[i]);
        operands.store(place, slot / ITEMS, slot % ITEMS, values);
      }
      place.chunk -= parts * CHUNK;
      if (parts == 0 || place.chunk < 0) break;
      input.load<LAST_USE>(place);
      operands.load<true>(place);
    }
  } else if (place.row == 0) {
#pragma unroll
    for (int repeat = 0; repeat < REPEATS; ++repeat) {
      Vector<f32, RESULTS> values;
#pragma unroll
      for (int i = 0; i < RESULTS; ++i) values.at[i] = results[repeat][i];
      operands.store(place, repeat, 0, values);
    }
  }
}
