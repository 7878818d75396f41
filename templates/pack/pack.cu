// Copies filters into one channels-last buffer. A thread writes one 16-byte vector of channels.
//
// Constants: T and OUTPUT_T, the types of the inputs and of the output; THREADS.
#include <common/types.cuh>

#include "common/numeric.cuh"
#include "pack/params.cuh"
#include "ptx/block.cuh"

constexpr int WIDTH = 16 / sizeof(OUTPUT_T);

extern "C" __global__ void __launch_bounds__(THREADS) pack(const __grid_constant__ PackParams params) {
  const u32 index = blockIdx.x * THREADS + threadIdx.x;
  int which = 0;
  while (which + 1 < params.count && index >= params.inputs[which].end) ++which;
  const PackedInput& input = params.inputs[which];
  const u32 first = which == 0 ? 0 : params.inputs[which - 1].end;

  // Neighbouring threads follow the axis along which the input's elements are neighbours.
  const u32 filter_vectors = input.taps * input.row_vectors;
  const u32 filter = (index - first) / filter_vectors;
  const u32 rest = (index - first) % filter_vectors;
  const bool along_taps = input.tap_stride < input.channel_stride;
  const u32 inner = along_taps ? input.taps : input.row_vectors;
  const u32 tap = along_taps ? rest % inner : rest / inner;
  const u32 vector = along_taps ? rest / inner : rest % inner;

  wait_for_prior_kernel();
  release_next_kernel();
  if (index >= input.end) return;

  const T* row = static_cast<const T*>(input.data) + filter * input.filter_stride + tap * input.tap_stride;
  Vector<Accumulator<OUTPUT_T>, WIDTH> values;
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) {
    const u32 channel = vector * WIDTH + i;
    values.at[i] = channel < input.channels ? widen(row[channel * input.channel_stride]) : 0;
  }
  const u32 place = first + filter * filter_vectors + tap * input.row_vectors + vector;
  store_narrowed<WIDTH>(static_cast<OUTPUT_T*>(params.output) + i64{place} * WIDTH, values);
}
