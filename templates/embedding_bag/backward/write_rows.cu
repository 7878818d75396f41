// Writes each row of the table's gradient once, but for those that join_chunks.cu ends.
//
// Constants: those of chunks.cuh; Offset and Index; MEAN, MAX, WEIGHTED and SPARSE; GRAD_VECTOR, the columns
// in one access to the output's gradient; UNROLL, the rows of it that a thread has in flight; ZEROS; the
// host's SHARED_BYTES.
//
// There are two kinds of block. One adds up a chunk of the sorted entries, so its work is the same however
// hot a row is. The other takes THREADS * ZEROS pieces in row-major order, and zeroes those of rows that have
// no entry. They are mixed evenly, so that stores hide the sums' waits, and neighbouring rows meet in the
// cache. The entries of a sparse gradient hold their rows' places in it, so its unused rows are its last.
#include <common/types.cuh>

#include "embedding_bag/backward/chunks.cuh"

static_assert(SPAN % UNROLL == 0 && VECTOR % GRAD_VECTOR == 0 && ZEROS <= 32);

// Left to choose its own limit on registers, the assembler may spill.
constexpr int MIN_BLOCKS = larger((MAX || DIM == 0 || GRAD_VECTOR < VECTOR ? 640 : 768) / THREADS, 1);

struct Stage {
  Values heads[THREADS];  // As a chunk's head, for each group's span.
  Wide scales[CHUNK];
  Count bags[CHUNK];  // NO_BAG if the entry adds nothing.
  Count positions[CHUNK];
  Count halo_and_rows[CHUNK + 2];

  // From -1 to CHUNK.
  __device__ __forceinline__ Count& row(int at) { return halo_and_rows[at + 1]; }
};
static_assert(sizeof(Stage) <= SHARED_BYTES);

__device__ __forceinline__ void write_zeros(const Operands& in, const BagTensor& gradient,
                                            const Scratch& scratch, u32 block) {
  const u64 start = u64{block} * (THREADS * ZEROS);
  const u32 pieces = pieces_of(in);
  const i64 rows = SPARSE ? smaller(in.num_embeddings, in.total_indices) : in.num_embeddings;
  const i64 first_row = start / pieces;
  const u32 first_piece = start % pieces + threadIdx.x;
  const u32 last_row = static_cast<u32>(smaller<i64>(rows - 1 - first_row, THREADS * ZEROS));
  const auto row_at = [&](int u) { return (first_piece + u * THREADS) / pieces; };

  u32 touched = 0;
  if constexpr (SPARSE) {
    const i64 used = static_cast<i64>(scratch.distinct_rows()) - first_row;
#pragma unroll
    for (int u = 0; u < ZEROS; ++u) touched |= row_at(u) < used ? 1u << u : 0;
  } else {
    const u32* words = &scratch.touched_word(first_row / 32);
#pragma unroll
    for (int u = 0; u < ZEROS; ++u) {
      const u32 bit = static_cast<u32>(first_row) % 32 + smaller(row_at(u), last_row);
      touched |= (words[bit / 32] >> bit % 32 & 1) << u;
    }
  }
  const BagTensor rest{element<T>(gradient, first_row), gradient.stride, gradient.column_stride};
#pragma unroll
  for (int u = 0; u < ZEROS; ++u) {
    if ((touched >> u & 1) == 0 && row_at(u) <= last_row)
      store_piece(rest, row_at(u), (first_piece + u * THREADS) % pieces, {});
  }
}

// A piece of the output's gradient, as it is in flight.
struct Piece {
  Packed<T, GRAD_VECTOR> parts[VECTOR / GRAD_VECTOR];

  __device__ __forceinline__ void load(const Operands& in, i64 bag, int piece) {
    const i64 step = GRAD_VECTOR > 1 ? GRAD_VECTOR : in.output.column_stride;
    const T* first = element<const T>(in.output, bag) + piece * (VECTOR / GRAD_VECTOR) * step;
#pragma unroll
    for (int k = 0; k < VECTOR / GRAD_VECTOR; ++k)
      parts[k] = *reinterpret_cast<const Packed<T, GRAD_VECTOR>*>(first + k * step);
  }

  // A maximum adds only the columns whose bits are set in `won`.
  __device__ __forceinline__ void add_to(Values& sum, Wide scale, u32 won) const {
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      const Wide value =
          load_widened<GRAD_VECTOR>(reinterpret_cast<const T*>(&parts[i / GRAD_VECTOR])).at[i % GRAD_VECTOR];
      if (!MAX || (won >> i & 1) != 0) sum.at[i] += MEAN || WEIGHTED ? scale * value : value;
    }
  }
};

__device__ __forceinline__ Wide scale_of(const Operands& in, const Scratch& scratch, i64 position, i64 bag) {
  if constexpr (WEIGHTED) return widen(*at_position<const T>(in, in.weights, position));
  if constexpr (MEAN) return 1 / static_cast<Wide>(scratch.count(bag));
  return 1;
}

// The last position before sorted entry `at` that has its row; -1 if there is none. A row that is in a bag
// twice wins once.
__device__ __forceinline__ i64 position_before(const Scratch& scratch, i64 at, Count row) {
  if (at == 0) return -1;
  const Entry before = scratch.entry(at - 1);
  return before.row == row ? static_cast<i64>(before.position) : -1;
}

__device__ __forceinline__ void fill_stage(const Operands& in, const Scratch& scratch, i64 first,
                                           Stage& stage) {
  const Count no_row = static_cast<Count>(in.num_embeddings);
  if (threadIdx.x < 2) {
    const int at = threadIdx.x == 0 ? -1 : CHUNK;
    stage.row(at) = sorted_row(in, scratch, first + at);
  }
#pragma unroll 1
  for (int at = threadIdx.x; at < CHUNK; at += THREADS) {
    const Entry entry = first + at < in.total_indices ? scratch.entry(first + at) : Entry{no_row, 0};
    Count bag = entry.row == no_row ? NO_BAG : scratch.bag(entry.position);
    if (MAX && entry.row != no_row) {
      const i64 before = position_before(scratch, first + at, entry.row);
      if (before >= 0 && scratch.bag(before) == bag) bag = NO_BAG;
    }
    stage.row(at) = entry.row;
    stage.positions[at] = entry.position;
    stage.bags[at] = bag;
    if (MEAN || WEIGHTED) stage.scales[at] = bag == NO_BAG ? 0 : scale_of(in, scratch, entry.position, bag);
  }
}

// One thread's walk along its group's span of a staged chunk.
struct Walk {
  const Operands& in;
  const BagTensor& gradient;
  const Scratch& scratch;
  Stage& stage;
  const Seat seat;
  bool in_head;  // Still in a row that began before the span.
  Values sum;

  __device__ __forceinline__ void end_entry(int at) {
    const Count row = stage.row(at);
    if (row == stage.row(at + 1)) return;
    if (in_head) {
      stage.heads[threadIdx.x] = sum;
    } else {
      store_piece(gradient, row, seat.piece, sum);
    }
    in_head = false;
    sum = {};
  }

  __device__ __forceinline__ void take_round(int first, u32 walkers) {
    Piece pieces[UNROLL] = {};
    u32 won[UNROLL] = {};
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      const Count bag = stage.bags[first + u];
      if (bag == NO_BAG) continue;
      pieces[u].load(in, bag, seat.piece);
      if (MAX) won[u] = scratch.won(stage.positions[first + u], DIM)[seat.piece * VECTOR / 32];
    }
    keep_loads_above(walkers);
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      pieces[u].add_to(sum, MEAN || WEIGHTED ? stage.scales[first + u] : 1,
                       won[u] >> seat.piece * VECTOR % 32);
      end_entry(first + u);
    }
  }

  // For offsets that decrease somewhere.
  __device__ __forceinline__ void take_from_all_bags(int at) {
    const Count row = stage.row(at);
    if (row == static_cast<Count>(in.num_embeddings)) return;
    const i64 position = stage.positions[at];
    const i64 before = MAX ? position_before(scratch, seat.chunk * CHUNK + at, row) : -1;
    for_each_bag_of<Offset>(in, position, [&](i64 bag, i64 begin) {
      if (before >= begin) return;
      u32 won = 0;
#pragma unroll 1
      for (int i = 0; MAX && i < VECTOR; ++i) {
        won |= *element<const Index>(in.argmax, bag, seat.piece * VECTOR + i) == static_cast<Index>(row)
                   ? 1u << i
                   : 0;
      }
      Piece piece;
      piece.load(in, bag, seat.piece);
      piece.add_to(sum, scale_of(in, scratch, position, bag), won);
    });
    end_entry(at);
  }

  // Adds the heads of the groups from `group` on, as far as they are of this row.
  __device__ __forceinline__ void add_heads(Count row, int group) {
#pragma unroll 1
    for (; group < GROUPS && stage.row(group * SPAN) == row; ++group)
      add_to(sum, stage.heads[group * LANES + seat.lane]);
  }
};

__device__ __forceinline__ void write_sums(const Operands& in, const BagTensor& gradient,
                                           const Scratch& scratch, u32 block) {
  Stage& stage = *reinterpret_cast<Stage*>(dynamic_shared());
  const Seat seat = seat_in(in, block);
  const Count no_row = static_cast<Count>(in.num_embeddings);
  const bool overlap = scratch.bags_overlap() != 0;
  fill_stage(in, scratch, seat.chunk * CHUNK, stage);
  __syncthreads();

  // Store the rows that lie within the span.
  const int begin = seat.group * SPAN;
  const int end = begin + SPAN;
  const bool walks = seat.has_piece && stage.row(begin) != no_row;
  const u32 walkers = __ballot_sync(~0u, walks);
  const bool has_head = walks && stage.row(begin - 1) == stage.row(begin);
  Walk walk{in, gradient, scratch, stage, seat, has_head, {}};
  if (walks && overlap) {
#pragma unroll 1
    for (int at = begin; at < end; ++at) walk.take_from_all_bags(at);
  } else if (walks) {
#pragma unroll 1
    for (int at = begin; at < end; at += UNROLL) walk.take_round(at, walkers);
  }
  if (walk.in_head) stage.heads[threadIdx.x] = walk.sum;
  __syncthreads();
  if (!walks) return;

  // The group in which a longer row begins adds up the chunk's part of it.
  const Count row = stage.row(end - 1);
  if (!walk.in_head && row != no_row && row == stage.row(end)) {
    walk.add_heads(row, seat.group + 1);
    if (row == stage.row(CHUNK)) {
      partial(scratch, seat.chunk, TAIL, seat) = walk.sum;
    } else {
      store_piece(gradient, row, seat.piece, walk.sum);
    }
  }
  if (has_head && seat.group == 0) {
    walk.sum = {};
    walk.add_heads(stage.row(0), 0);
    partial(scratch, seat.chunk, HEAD, seat) = walk.sum;
  }
}

// The blocks that sum lie evenly among a table's, but for the `last_wave`: sums take longer than zeros.
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
    write_rows(const __grid_constant__ Tables tables, const __grid_constant__ Memory memory, u32 last_wave) {
  const Job job = find_job<T>(tables, memory);
  const Operands& in = job.in;
  const BlockPlace& place = job.place;
  const u32 sum_blocks =
      static_cast<u32>(ceil_div(static_cast<u64>(in.total_indices), CHUNK)) * slices_of(in);
  const u32 mixed_blocks = larger(larger(place.blocks - smaller(last_wave, place.blocks), sum_blocks), 1u);
  const u64 spread = u64{smaller(place.block, mixed_blocks)} * sum_blocks;
  const u32 sums_before = static_cast<u32>(spread / mixed_blocks);
  const bool sums = place.block < mixed_blocks && spread + sum_blocks >= u64{sums_before + 1} * mixed_blocks;
  wait_for_prior_kernel();
  release_next_kernel();
  if (sums) {
    write_sums(in, job.written, job.scratch, sums_before);
  } else {
    write_zeros(in, job.written, job.scratch, place.block - sums_before);
  }
}
