// The workspace of an embedding bag's gradient.
//
// Constant: Count, an unsigned type that holds the number of rows, of bags and of positions.
#pragma once

#include "embedding_bag/backward/layout.cuh"
#include "embedding_bag/indexing.cuh"
#include "ptx/block.cuh"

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
};

// Calls `visit(bag, begin)` for each bag that holds a position, whatever the order of the offsets.
template <class Offset, class Visit>
__device__ __forceinline__ void for_each_bag_of(const BagOperands& in, i64 position, const Visit& visit) {
  i64 begin = clamped_offset<Offset>(in, 0);
#pragma unroll 1
  for (i64 bag = 0; bag < in.num_bags; ++bag) {
    const i64 end = clamped_offset<Offset>(in, bag + 1);
    if (begin <= position && position < end) visit(bag, begin);
    begin = end;
  }
}
