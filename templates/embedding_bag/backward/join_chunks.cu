// Ends the rows of the table's gradient that cross chunks. The block of the chunk in which such a row begins
// adds the later chunks' heads to its tail, in a fixed order.
//
// Constants: those of chunks.cuh.
#include <common/types.cuh>

#include "embedding_bag/backward/chunks.cuh"

constexpr int IN_FLIGHT = sizeof(Values) > 16 ? 4 : 8;
// Left to choose its own limit on registers, the assembler may spill.
constexpr int MIN_BLOCKS = larger(768 / THREADS, 1);

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
    join_chunks(const __grid_constant__ Tables tables, const __grid_constant__ Memory memory) {
  const Job job = find_job(tables, memory);
  const Operands& in = job.in;
  const Scratch& scratch = job.scratch;
  Values* sums = reinterpret_cast<Values*>(dynamic_shared());
  const Seat seat = seat_in(in, job.place.block);
  const i64 next = seat.chunk + 1;
  wait_for_prior_kernel();
  release_next_kernel();

  const Count row = sorted_row(in, scratch, next * CHUNK - 1);
  const Count before = sorted_row(in, scratch, seat.chunk * CHUNK - 1);
  const Count after = sorted_row(in, scratch, next * CHUNK);
  if (row == static_cast<Count>(in.num_embeddings) || row == before || row != after) return;

  i64 end = next;
  for (int more = THREADS; more == THREADS; end += more) {
    more = __syncthreads_count(sorted_row(in, scratch, (end + threadIdx.x) * CHUNK) == row);
  }

  Values sum{};
  if (seat.has_piece && seat.group == 0) sum = partial(scratch, seat.chunk, TAIL, seat);
  const i64 share = ceil_div(end - next, GROUPS);
  const i64 begin = next + seat.group * share;
#pragma unroll 1
  for (i64 done = 0; done < share; done += IN_FLIGHT) {
    Values heads[IN_FLIGHT] = {};
#pragma unroll
    for (int u = 0; u < IN_FLIGHT; ++u) {
      if (seat.has_piece && done + u < share && begin + done + u < end)
        heads[u] = partial(scratch, begin + done + u, HEAD, seat);
    }
    keep_loads_above();
#pragma unroll
    for (int u = 0; u < IN_FLIGHT; ++u) add_to(sum, heads[u]);
  }
  sums[threadIdx.x] = sum;
  __syncthreads();

  if (!seat.has_piece || seat.group != 0) return;
#pragma unroll 4
  for (int group = 1; group < GROUPS; ++group) add_to(sum, sums[group * LANES + seat.lane]);
  store_piece(job.written, row, seat.piece, sum);
}
