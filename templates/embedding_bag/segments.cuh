// A block's work in a segmented reduction of bags, in which every thread has the same work however the bags'
// lengths vary.
//
// Constants: those of rows.cuh; Offset; THREADS; UNROLL, the rows that each thread has in flight; STAGED, the
// indices that are fetched together; and the host's STAGE_BYTES, PARTIAL_BYTES and BAG_BYTES, from which it
// sizes shared memory.
//
// A block takes some neighbouring bags, and one slice of their columns. It lays their indices end to end, and
// gives each group of threads an equal share of that line. A group walks its share in rounds of UNROLL rows,
// and leaves a partial result in shared memory wherever a bag or the share ends. Then each bag's partials are
// merged in order, and stored.
//
// With MAY_SPLIT, for a few long bags, gridDim.y blocks each take a part of the line, and leave the last step
// to merge.cu.
#pragma once

#include "embedding_bag/rows.cuh"
#include "ptx/block.cuh"

// How a block's threads cover rows. It folds to constants where the kernel has one width.
struct Groups {
  u32 pieces;  // In a row.
  u32 lanes;   // The threads of a group, which read a slice of a row together.

  __device__ __forceinline__ u32 count() const { return THREADS / lanes; }
  __device__ __forceinline__ u32 slices() const { return ceil_div(pieces, lanes); }
  // The block's rows in one round.
  __device__ __forceinline__ u32 round() const { return count() * UNROLL; }
};

// The next rounds' places of the line, by round, then group.
struct alignas(16) Stage {
  i64 row_bytes[STAGED];  // From the table's start to the row; negative if it is skipped.
  int bags[STAGED];       // Within the block; complemented if the row is skipped.
  Wide weights[WEIGHTED ? STAGED : 1];
  Index rows[ARGMAX ? STAGED : 1];
};

__device__ __forceinline__ int bag_of(int staged) { return staged < 0 ? ~staged : staged; }

struct Bag {
  i64 offset;  // Where it begins in `indices`,
  i64 start;   // and on the line. It ends where the next bag starts.
  int first_group;
  int last_group;
};

static_assert(sizeof(Stage) <= STAGE_BYTES && STAGE_BYTES % 16 == 0);
static_assert(sizeof(Partial) <= PARTIAL_BYTES && sizeof(Bag) == BAG_BYTES);

// The block's part of its bags, end to end.
struct Line {
  const Bag* bags;
  int count;
  i64 start;
  i64 end;
  i64 share;  // Of one group: a whole number of rounds.

  // The last bag that starts at or before a place, which is the one that holds it.
  __device__ __forceinline__ int bag_at(i64 place) const {
    int bag = 0;
#pragma unroll 1
    for (int left = count; left > 1; left -= left / 2) {
      if (bags[bag + left / 2].start <= place) bag += left / 2;
    }
    return bag;
  }
};

// Fills in `count` bags, and one more whose start ends the line.
template <bool MAY_SPLIT, class Operands>
__device__ __forceinline__ Line lay_out(const Operands& in, u32 round, i64 first_bag, int count, Bag* bags) {
  bool decreases = false;
#pragma unroll 1
  for (int bag = threadIdx.x; bag <= count; bag += THREADS) {
    const i64 offset = clamped_offset<Offset>(in, first_bag + bag);
    decreases |= clamped_offset<Offset>(in, first_bag + smaller(bag + 1, count)) < offset;
    bags[bag].offset = bags[bag].start = offset;
  }
  // Sorted offsets are their own running total. Others are rare enough to leave to one thread.
  if (__syncthreads_or(decreases)) {
    if (threadIdx.x == 0) {
#pragma unroll 1
      for (int bag = 0; bag < count; ++bag) {
        bags[bag + 1].start = bags[bag].start + larger<i64>(bags[bag + 1].offset - bags[bag].offset, 0);
      }
    }
    __syncthreads();
  }
  i64 start = bags[0].start;
  i64 end = bags[count].start;
  if (MAY_SPLIT && gridDim.y > 1) {
    const i64 part = ceil_div(static_cast<u64>(end - start), gridDim.y);
    start = smaller(start + blockIdx.y * part, end);
    end = smaller(start + part, end);
  }
  return {bags, count, start, end, static_cast<i64>(ceil_div(static_cast<u64>(end - start), round) * UNROLL)};
}

// Stages `rounds` rounds, from `done` places into each group's share. Places past the line's end become
// skipped rows of its last bag.
template <class Operands>
__device__ __forceinline__ void fill_stage(const Operands& in, const Line& line, i64 done, u32 round,
                                           int rounds, Stage& stage) {
  // A thread asks for several indices before it waits for the first.
  constexpr int BATCH = smaller(ceil_div(STAGED, THREADS), 4);
  const u32 entries = rounds * round;
#pragma unroll 1
  for (u32 first = threadIdx.x; first < entries; first += BATCH * THREADS) {
    Index indices[BATCH] = {};
    T weights[BATCH] = {};
    int bags[BATCH] = {};
    bool is_real[BATCH] = {};
#pragma unroll
    for (int k = 0; k < BATCH; ++k) {
      const u32 at = first + k * THREADS;
      if (at >= entries) break;
      const i64 place =
          line.start + done + at % round / UNROLL * line.share + at / round * UNROLL + at % UNROLL;
      bags[k] = line.bag_at(smaller(place, line.end - 1));
      indices[k] = -1;
      if (place >= line.end) continue;
      is_real[k] = true;
      const i64 position = line.bags[bags[k]].offset + (place - line.bags[bags[k]].start);
      indices[k] = *at_position<const Index>(in, in.indices, position);
      if constexpr (WEIGHTED) weights[k] = *at_position<const T>(in, in.weights, position);
    }
#pragma unroll
    for (int k = 0; k < BATCH; ++k) {
      const u32 at = first + k * THREADS;
      if (at >= entries) break;
      if (is_real[k]) check_index(in, indices[k]);
      const i64 row = row_of(in, indices[k]);
      stage.row_bytes[at] = row < 0 ? -1 : row * in.table.stride * i64{sizeof(T)};
      stage.bags[at] = row < 0 ? ~bags[k] : bags[k];
      if constexpr (ARGMAX) stage.rows[at] = indices[k];
      if constexpr (WEIGHTED) stage.weights[at] = widen(weights[k]);
    }
  }
}

// One thread's walk along its group's share.
struct Walk {
  Partial* partials;  // This thread's for bag 0; those for later bags follow, `lanes` apart.
  int lanes;
  const u8* column;  // This thread's piece of row 0.
  u32 walkers;       // The lanes of this warp that walk.
  int bag = 0;
  Partial partial{};

  __device__ __forceinline__ void close_bag() { partials[bag * lanes] = partial; }

  __device__ __forceinline__ void take_round(const Stage& stage, int first) {
    Piece pieces[UNROLL] = {};
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      const i64 row_bytes = stage.row_bytes[first + u];
      if (row_bytes >= 0) pieces[u] = *reinterpret_cast<const Piece*>(column + row_bytes);
    }
    keep_loads_above(walkers);

    int bags[UNROLL];
    Wide weights[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      bags[u] = stage.bags[first + u];
      weights[u] = WEIGHTED ? stage.weights[first + u] : 0;
    }
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      if (bag_of(bags[u]) != bag) {
        close_bag();
        partial = {};
      }
      bag = bag_of(bags[u]);
      if (bags[u] >= 0) partial.add(unpack(pieces[u]), ARGMAX ? stage.rows[first + u] : 0, weights[u]);
    }
  }
};

// `block` counts among those of one table, each of which takes `block_bags` bags.
template <bool MAY_SPLIT, class Operands>
__device__ __forceinline__ void reduce_bags(const Operands& in, Groups shape, u32 block, int block_bags,
                                            Partial* workspace) {
  const int lanes = shape.lanes;
  const int groups = shape.count();
  const int staged_rows = STAGED / shape.round() * UNROLL;  // Of a group.

  // Bags and groups both only ever rise along the line, so bag + group numbers the partials with no clash.
  Stage& stage = *reinterpret_cast<Stage*>(dynamic_shared());
  Partial* partials = reinterpret_cast<Partial*>(dynamic_shared() + STAGE_BYTES);
  const u32 partials_bytes = (block_bags + groups) * lanes * PARTIAL_BYTES;
  Bag* bags = reinterpret_cast<Bag*>(dynamic_shared() + STAGE_BYTES + ceil_div(partials_bytes, 8) * 8);

  // A row's slices go to neighbouring blocks, which run together and so share its DRAM page.
  const i64 first_bag = i64{block / shape.slices()} * block_bags;
  const int count = static_cast<int>(smaller<i64>(block_bags, in.num_bags - first_bag));
  const int group = threadIdx.x / shape.lanes;
  const int lane = threadIdx.x % shape.lanes;
  const int piece = block % shape.slices() * lanes + lane;
  const bool has_piece = group < groups && piece < static_cast<int>(shape.pieces);

  wait_for_prior_kernel();
  release_next_kernel();
  const Line line = lay_out<MAY_SPLIT>(in, shape.round(), first_bag, count, bags);

  // Reduce each share to partials.
  const bool walks = has_piece && line.start + group * line.share < line.end;
  Walk walk{partials + threadIdx.x, lanes, reinterpret_cast<const u8*>(first_row_piece(in, piece)),
            __ballot_sync(~0u, walks)};
  for (i64 done = 0; done < line.share; done += staged_rows) {
    const int rounds = static_cast<int>(smaller<i64>(line.share - done, staged_rows)) / UNROLL;
    if (done > 0) __syncthreads();
    fill_stage(in, line, done, shape.round(), rounds, stage);
    __syncthreads();
    if (!walks) continue;
    if (done == 0) walk.bag = bag_of(stage.bags[group * UNROLL]);
#pragma unroll 1
    for (int round = 0; round < rounds; ++round)
      walk.take_round(stage, round * shape.round() + group * UNROLL);
  }
  if (walks) walk.close_bag();

    // Find the groups that met each bag; for an empty one, none.
#pragma unroll 1
  for (int bag = threadIdx.x; bag < count; bag += THREADS) {
    const i64 start = larger(bags[bag].start, line.start) - line.start;
    const i64 end = smaller(bags[bag + 1].start, line.end) - line.start;
    bags[bag].first_group = start < end ? static_cast<int>(static_cast<u64>(start) / line.share) : 0;
    bags[bag].last_group = start < end ? static_cast<int>(static_cast<u64>(end - 1) / line.share) : -1;
  }
  __syncthreads();

  // Merge and store.
  if (!has_piece) return;
#pragma unroll 1
  for (int bag = group; bag < count; bag += groups) {
    Partial whole;
#pragma unroll(ARGMAX ? 1 : 4)
    for (int from = bags[bag].first_group; from <= bags[bag].last_group; ++from) {
      whole.merge(partials[(bag + from) * lanes + lane]);
    }
    if (MAY_SPLIT && gridDim.y > 1) {
      workspace[split_slot(first_bag + bag, blockIdx.y, gridDim.y, piece)] = whole;
    } else {
      store_piece(in, first_bag + bag, piece, whole);
    }
  }
}
