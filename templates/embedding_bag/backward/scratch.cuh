// The workspace of an embedding bag's gradient, and a block's table. Each of many tables is worked on as one
// alone would be, by a run of the launch's blocks and in a piece of each part of the workspace.
//
// Constants: Count, an unsigned type that holds the number of rows, of bags and of positions; MANY, whether
// the launch serves a list of tables.
#pragma once

#include "embedding_bag/backward/layout.cuh"
#include "embedding_bag/tables.cuh"
#include "ptx/block.cuh"

using Tables = Choose<MANY, ManyTables, OneTable>;
using Memory = Choose<MANY, SharedWorkspace<MAX_TABLES>, BagWorkspace>;
using Operands = Choose<MANY, TableOperands, BagOperands>;

constexpr Count NO_BAG = ~Count{0};

// A position that adds to no row has the row `num_embeddings`, and so is sorted last.
struct alignas(2 * sizeof(Count)) Entry {
  Count row;
  Count position;
};

struct Scratch : BagWorkspace {
  // For each block of the survey, whether it met a decreasing pair of offsets.
  __device__ u32& decrease(int block) const { return static_cast<u32*>(decreases)[block]; }
  // Whether any did. Then a position may lie in many bags, and `bag` and `won` tell nothing.
  __device__ u32& bags_overlap() const { return *static_cast<u32*>(overlap); }
  // How many offsets are at most position `at * LOCATE_THREADS`.
  __device__ Count& milestone(i64 at) const { return static_cast<Count*>(milestones)[at]; }
  // A mean's divisor.
  __device__ Count& count(i64 bag) const { return static_cast<Count*>(counts)[bag]; }
  __device__ Count& bag(i64 position) const { return static_cast<Count*>(bags)[position]; }
  // For each position, a bit for each column in which its row is the bag's maximum.
  __device__ u32* won(i64 position, int columns) const {
    return static_cast<u32*>(wins) + position * ceil_div(columns, 32);
  }
  // A bit for each row that has an entry.
  __device__ u32& touched_word(i64 word) const { return static_cast<u32*>(touched)[word]; }
  __device__ Entry& entry(i64 at) const { return static_cast<Entry*>(entries)[at]; }
  __device__ Entry& next_entry(i64 at) const { return static_cast<Entry*>(next_entries)[at]; }
  // What the blocks of a launch counted, for the next launch.
  __device__ Count* block_counts() const { return static_cast<Count*>(histograms); }
  // How many rows a sparse gradient has.
  __device__ Count& distinct_rows() const { return *static_cast<Count*>(distinct); }
};

// What a block works on.
struct Job {
  Operands in;
  BagTensor written;
  Scratch scratch;
  BlockPlace place;
};

// A part that the problem does not need stays null.
template <class Element>
__device__ __forceinline__ void skip(void*& part, i64 elements) {
  if (part != nullptr) part = static_cast<Element*>(part) + elements;
}

// T is the type of the output's gradient, for a kernel that reads it.
template <class T = u8, class Given, class Lent>
__device__ __forceinline__ Job find_job(const Given& tables, const Lent& memory) {
  if constexpr (is_same<Given, OneTable>) {
    return {tables.in, tables.written, {memory}, {0, 0, blockIdx.x, gridDim.x}};
  } else {
    const BlockPlace place = find_place(memory.ends);
    const TableStarts& starts = memory.starts[place.table];
    const i64 position = i64{starts.milestone} * LOCATE_THREADS;
    Scratch scratch{memory.whole};
    skip<u32>(scratch.decreases, place.table * SURVEY_BLOCKS);
    skip<u32>(scratch.overlap, place.table);
    skip<Count>(scratch.milestones, starts.milestone);
    skip<Count>(scratch.counts, place.table * tables.list.num_bags);
    skip<Count>(scratch.bags, position);
    skip<u32>(scratch.touched, starts.word);
    skip<Entry>(scratch.entries, position);
    skip<Entry>(scratch.next_entries, position);
    skip<Count>(scratch.distinct, place.table);
    skip<u8>(scratch.partials, i64{starts.partials} * PARTIALS_UNIT);
    return {operands_of<T>(tables.list, place.table), widened(tables.written[place.table]), scratch, place};
  }
}

// Calls `visit(bag, begin)` for each bag that holds a position, whatever the order of the offsets.
template <class Offset, class Visit>
__device__ __forceinline__ void for_each_bag_of(const Operands& in, i64 position, const Visit& visit) {
  i64 begin = clamped_offset<Offset>(in, 0);
#pragma unroll 1
  for (i64 bag = 0; bag < in.num_bags; ++bag) {
    const i64 end = clamped_offset<Offset>(in, bag + 1);
    if (begin <= position && position < end) visit(bag, begin);
    begin = end;
  }
}
