// The end of a spatial mean: a block adds its threads' sums in a fixed order, and stores them.
//
// Constants: MEAN_T, the mean's type; and those of conv/geometry.cuh.
#pragma once

#include "common/numeric.cuh"
#include "conv/geometry.cuh"
#include "conv/mean_params.cuh"
#include "ptx/block.cuh"

// Thread t has the sums of N neighbouring channels, from `first_channel + t % LANES * N` on. The whole block
// calls this, once nothing else uses the start of shared memory. With one part, the image's sum is complete.
template <int LANES, int THREADS, int N>
__device__ __forceinline__ void store_sums(const Conv& conv, const MeanParams& to, const Vector<Acc, N>& sums,
                                           u32 image, u32 part, u32 parts, int first_channel) {
  Acc* const shared = reinterpret_cast<Acc*>(dynamic_shared());
  reinterpret_cast<Vector<Acc, N>*>(shared)[threadIdx.x] = sums;
  __syncthreads();
  for (int own = threadIdx.x; own < LANES * N && first_channel + own < OUT_CHANNELS; own += THREADS) {
    Acc sum = 0;
#pragma unroll 8
    for (int row = 0; row < THREADS / LANES; ++row) sum += shared[row * LANES * N + own];
    const int channel = first_channel + own;
    if (parts > 1) {
      static_cast<Acc*>(to.partial_sums)[(i64{image} * parts + part) * OUT_CHANNELS + channel] = sum;
    } else {
      const Acc share = Acc(1) / static_cast<Acc>(i64{conv.out_d()} * conv.out_h() * conv.out_w());
      static_cast<MEAN_T*>(to.mean)[image * to.image_stride + channel * to.channel_stride] =
          narrow<MEAN_T>(sum * share);
    }
  }
}
