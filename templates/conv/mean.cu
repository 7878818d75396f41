// The spatial mean of a convolution's output, in a launch after the convolution's. A block takes LANES
// channels of one image. With FROM_PARTS it adds the partial sums that the convolution left, and otherwise
// the output.
//
// Constants: those above, THREADS, and those of conv/mean.cuh.
#include <conv/vocabulary.cuh>

#include "conv/mean.cuh"

constexpr u32 CHANNEL_BLOCKS = ceil_div(OUT_CHANNELS, LANES);

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_mean(const __grid_constant__ ConvParams params, const __grid_constant__ MeanParams to) {
  const Conv conv{params};
  const u32 image = blockIdx.x / CHANNEL_BLOCKS;
  const int first_channel = blockIdx.x % CHANNEL_BLOCKS * LANES;
  const int channel = smaller<int>(first_channel + threadIdx.x % LANES, OUT_CHANNELS - 1);
  const u64 terms = FROM_PARTS ? to.parts : static_cast<u64>(conv.out_d()) * conv.out_h() * conv.out_w();
  wait_for_prior_kernel();
  release_next_kernel();

  Acc sum = 0;
#pragma unroll 8
  for (u64 term = threadIdx.x / LANES; term < terms; term += THREADS / LANES) {
    const u64 index = image * terms + term;
    if constexpr (FROM_PARTS) {
      sum += static_cast<const Acc*>(to.partial_sums)[index * OUT_CHANNELS + channel];
    } else {
      sum += widen(conv.output()[conv.offsets_at(index).output + channel * conv.output_channel_stride()]);
    }
  }
  store_sums<LANES, THREADS, 1>(conv, to, {{sum}}, image, 0, 1, first_channel);
}
