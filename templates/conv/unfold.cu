// Copies the input under each output pixel's filter to a row of a matrix, in the order of the weights. A row
// is filled up with zeros to whole 16 bytes, and a thread writes 16 of them.
//
// Constants: those of conv/geometry.cuh; THREADS; CHANNELS_INNERMOST, or else the taps are.
#include <conv/vocabulary.cuh>

#include "conv/geometry.cuh"
#include "ptx/block.cuh"

constexpr int WIDTH = 16 / sizeof(T);
constexpr u32 COLUMNS = TAPS * IN_CHANNELS;
constexpr u32 VECTORS = ceil_div(COLUMNS, WIDTH);

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_unfold(const __grid_constant__ ConvParams params, Vector<T, WIDTH>* matrix) {
  const Conv conv{params};
  const u32 index = blockIdx.x * THREADS + threadIdx.x;
  const Pixel pixel = conv.pixel(index / VECTORS);
  wait_for_prior_kernel();
  release_next_kernel();
  if (pixel.n >= params.batch) return;

  Vector<T, WIDTH> values;
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) {
    const u32 column = index % VECTORS * WIDTH + i;
    const Pixel at = source_of(pixel, tap_at(CHANNELS_INNERMOST ? column / IN_CHANNELS : column % TAPS));
    const u32 channel = CHANNELS_INNERMOST ? column % IN_CHANNELS : column / TAPS;
    const bool exists = (COLUMNS % WIDTH == 0 || column < COLUMNS) && conv.in_input(at);
    values.at[i] = exists ? conv.input()[conv.input_offset(at) + channel * conv.input_channel_stride()] : T{};
  }
  matrix[index] = values;
}
