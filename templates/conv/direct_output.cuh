// How direct_tiled ends a tile. Each slice writes its sums to shared memory as one part, in rows that run the
// way the output does. Threads then add the parts of a vector, finish it and store it. That loop is short, so
// the epilogue is compiled a few times and not once for each of a thread's sums.
//
// Constants:
//   ALONG_CHANNELS   whether neighbours in the output are channels, or columns
//   OUTPUT_VECTOR    neighbours in one access of the output and of the pixel operands
#pragma once

#include "conv/direct_tile.cuh"
#include "conv/epilogue.cuh"
#include "ptx/cluster.cuh"
#include "ptx/opaque.cuh"

constexpr int PART_ROWS = ALONG_CHANNELS ? BLOCK_OW : BLOCK_N;
constexpr int PART_COLUMNS = ALONG_CHANNELS ? BLOCK_N : BLOCK_OW;
// A gap after each thread's rows spreads a warp's writes over the banks.
constexpr int ROWS_PER_GAP = ALONG_CHANNELS ? SPAN : THREAD_N;
constexpr int PART_GAP = ALONG_CHANNELS ? QUAD : 4 * QUAD;
constexpr int PART_SIZE = ceil_div(BLOCK_N * BLOCK_OW, QUAD) * QUAD + PART_ROWS / ROWS_PER_GAP * PART_GAP;
constexpr int PARTS_SIZE = SLICES * PART_SIZE;

static_assert(PART_COLUMNS % OUTPUT_VECTOR == 0 && (!ALONG_CHANNELS || GROUP_OUT % OUTPUT_VECTOR == 0));

__device__ __forceinline__ int place_in_part(u32 row, int column) {
  return row * PART_COLUMNS + row / ROWS_PER_GAP * PART_GAP + column;
}

__device__ __forceinline__ void write_part(const Accumulators& acc, Acc* parts, ThreadTile thread_tile) {
  Acc* const part = parts + thread_tile.slice * PART_SIZE;
  const int channel = thread_tile.channel_set * THREAD_N;
#pragma unroll
  for (int span = 0; span < SPANS; ++span) {
    if constexpr (ALONG_CHANNELS) {
      Acc* const corner = part + place_in_part(thread_tile.column(span), channel);
#pragma unroll
      for (int i = 0; i < SPAN; ++i) {
        Vector<Acc, THREAD_N> row;
#pragma unroll
        for (int n = 0; n < THREAD_N; ++n) row.at[n] = acc[n][span * SPAN + i];
        vector_at<THREAD_N>(corner + i * PART_COLUMNS) = row;
      }
    } else {
      Acc* const corner = part + place_in_part(channel, thread_tile.column(span));
#pragma unroll
      for (int n = 0; n < THREAD_N; ++n) {
        Vector<Acc, SPAN> row;
#pragma unroll
        for (int i = 0; i < SPAN; ++i) row.at[i] = acc[n][span * SPAN + i];
        vector_at<SPAN>(corner + n * PART_COLUMNS) = row;
      }
    }
  }
}

// Adds the vectors at `address(0)` to `address(COUNT - 1)`, in that order.
template <int N, int COUNT, class Address>
__device__ __forceinline__ Vector<Acc, N> add_vectors(Address address) {
  Vector<Acc, N> total = vector_at<N>(address(0));
#pragma unroll
  for (int part = 1; part < COUNT; ++part) {
    const Vector<Acc, N> next = vector_at<N>(address(part));
#pragma unroll
    for (int i = 0; i < N; ++i) total.at[i] += next.at[i];
  }
  return total;
}

template <int N>
__device__ __forceinline__ Vector<Acc, N> add_slices(const Acc* first) {
  return add_vectors<N, SLICES>([=](int slice) { return first + slice * PART_SIZE; });
}

// A block stores every SPLIT_K-th row of the tile, and a thread keeps its place in the row.
using Results = ThreadMap<ceil_div(PART_ROWS, SPLIT_K), PART_COLUMNS / OUTPUT_VECTOR>;

// Adds the cluster's first parts into this block's, at the places that this thread stores. No other thread
// reads those. All loads start before the first write, since one from another block is slow.
__device__ __forceinline__ void collect_from_cluster(const Block& block, Acc* parts) {
#pragma unroll 1
  for (int turn = 0; turn < Results::COLUMN_TURNS; ++turn) {
    if (!Results::has_column(turn)) break;
    const auto row = [&](int i) { return Results::row(i) * SPLIT_K + block.rank; };
    const auto place = [&](int i) {
      return parts + place_in_part(row(i), Results::column(turn) * OUTPUT_VECTOR);
    };
    const auto exists = [&](int i) {
      return (i + 1) * Results::DOWN * SPLIT_K <= PART_ROWS || row(i) < PART_ROWS;
    };
    Vector<Acc, OUTPUT_VECTOR> totals[Results::ROW_TURNS] = {};
#pragma unroll
    for (int i = 0; i < Results::ROW_TURNS; ++i) {
      if (exists(i))
        totals[i] = add_vectors<OUTPUT_VECTOR, SPLIT_K>([&](int rank) { return in_block(place(i), rank); });
    }
#pragma unroll
    for (int i = 0; i < Results::ROW_TURNS; ++i) {
      if (exists(i)) vector_at<OUTPUT_VECTOR>(place(i)) = totals[i];
    }
  }
}

// The finished sums at one place of the tile.
__device__ __forceinline__ Vector<Acc, OUTPUT_VECTOR> total_at(const Acc* first) {
  return SPLIT_K > 1 ? vector_at<OUTPUT_VECTOR>(first) : add_slices<OUTPUT_VECTOR>(first);
}

// Finishes and stores N neighbouring columns of one channel, which are one aligned access.
template <int N>
__device__ __forceinline__ void store_columns(const Conv& conv, ResultOffsets offsets, int channel,
                                              Vector<Acc, N> acc, const ChannelValues& per_channel) {
  const auto pixels = (conv.operands() + offsets.operands + conv.channel_step(channel).operands)
                          .load<N, expression::PIXELS>();
  Vector<Acc, N> values;
#pragma unroll
  for (int i = 0; i < N; ++i) values.at[i] = finish(acc.at[i], per_channel, pixels, i);
  store_narrowed<N>(opaque_global(conv.output() + offsets.output + channel * conv.output_channel_stride()),
                    values);
}

__device__ __forceinline__ void store_rows(const Conv& conv, const Block& block, const Acc* parts,
                                           const ChannelValues* per_channel) {
  const int pixels = static_cast<int>(smaller<u64>(conv.pixels() - block.first_pixel, BLOCK_OW));
  const int channels = smaller(GROUP_OUT - block.first_in_group, BLOCK_N);
  const int first_row = Results::row(0) * SPLIT_K + block.rank;
#pragma unroll 1
  for (int turn = 0; turn < Results::COLUMN_TURNS; ++turn) {
    const int column = Results::column(turn) * OUTPUT_VECTOR;
    if (!Results::has_column(turn) || column >= (ALONG_CHANNELS ? channels : pixels)) break;
    if constexpr (ALONG_CHANNELS) {
      ChannelValues own[OUTPUT_VECTOR];
#pragma unroll
      for (int i = 0; i < OUTPUT_VECTOR; ++i) own[i] = per_channel[column + i];
#pragma unroll 1
      for (int row = first_row; row < pixels; row += Results::DOWN * SPLIT_K) {
        store_channels<OUTPUT_VECTOR>(conv, conv.offsets_at(block.first_pixel + row),
                                      block.first_channel() + column,
                                      total_at(parts + place_in_part(row, column)).at, own);
      }
    } else {
      const ResultOffsets offsets = conv.offsets_at(block.first_pixel + column);
#pragma unroll 1
      for (int row = first_row; row < channels; row += Results::DOWN * SPLIT_K) {
        store_columns<OUTPUT_VECTOR>(conv, offsets, block.first_channel() + row,
                                     total_at(parts + place_in_part(row, column)), per_channel[row]);
      }
    }
  }
}

// Every thread calls this once all the block's parts are written.
__device__ __forceinline__ void store_tile(const Conv& conv, Block block, Acc* parts,
                                           const ChannelValues* per_channel) {
  if constexpr (SPLIT_K > 1) {
    // Reads from another block are slow, so each block first adds its slices into its first part.
    if constexpr (SLICES > 1) {
#pragma unroll 2
      for (int at = threadIdx.x * QUAD; at < PART_SIZE; at += THREADS * QUAD) {
        vector_at<QUAD>(parts + at) = add_slices<QUAD>(parts + at);
      }
    }
    cluster_arrive();
    cluster_wait();
    collect_from_cluster(block, parts);
    cluster_arrive_relaxed();
  }
  store_rows(conv, block, parts, per_channel);
  // A block's shared memory must outlast the others' reads.
  if constexpr (SPLIT_K > 1) cluster_wait();
}
