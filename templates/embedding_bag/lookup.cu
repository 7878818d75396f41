// The plain lookup: output row b is table row indices[b], times its weight, or zeros if the index is skipped.
//
// Constants: those of rows.cuh; THREADS; UNROLL, the loads that a thread has in flight.
// The output's pieces are numbered in row-major order, and a block takes THREADS * UNROLL in a row.
#include <common/types.cuh>

#include "embedding_bag/rows.cuh"
#include "ptx/block.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) lookup(const __grid_constant__ BagOperands in) {
  // One long division serves the whole block.
  const u64 block_start = u64{blockIdx.x} * (THREADS * UNROLL);
  const i64 first_bag = block_start / PIECES;
  const u32 first_piece = block_start % PIECES + threadIdx.x;
  const auto bag_of = [&](int u) { return first_bag + (first_piece + u * THREADS) / PIECES; };
  const auto piece_of = [&](int u) { return static_cast<int>((first_piece + u * THREADS) % PIECES); };

  wait_for_prior_kernel();
  release_next_kernel();

  Index indices[UNROLL];
  T weights[UNROLL] = {};
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    const i64 bag = smaller(bag_of(u), in.num_bags - 1);
    indices[u] = *element<const Index>(in.indices, bag);
    if constexpr (WEIGHTED) weights[u] = *element<const T>(in.weights, bag);
  }
  keep_loads_above();

  Piece pieces[UNROLL] = {};
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    check_index(in, indices[u]);
    const T* piece = first_row_piece(in, piece_of(u)) + row_of(in, indices[u]) * in.table.stride;
    if (row_of(in, indices[u]) >= 0) pieces[u] = *reinterpret_cast<const Piece*>(piece);
  }
  keep_loads_above();

#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    Partial partial;
    if (row_of(in, indices[u]) >= 0) partial.add(unpack(pieces[u]), indices[u], widen(weights[u]));
    if (bag_of(u) < in.num_bags) store_piece(in, bag_of(u), piece_of(u), partial);
  }
}
