// Layout correction: copies the input, the weights or both to dense channels-last buffers in which each pixel
// is a whole number of 16-byte vectors, with zeros after the last channel.
//
// Constants: those of conv/geometry.cuh, which describe the sources; THREADS; and LANES_ACROSS and UNROLL. A
// warp copies 32 / LANES_ACROSS neighbouring pixels by LANES_ACROSS x UNROLL vectors, so that it reads whole
// sectors of a channels-first source and writes whole sectors too. The first `input_blocks` blocks copy the
// input. With FOLD_WIDTH, a pixel of its copy holds the KW input pixels that one output column reads.
#include <conv/vocabulary.cuh>

#include "conv/geometry.cuh"
#include "ptx/block.cuh"

constexpr int WIDTH = 16 / sizeof(T);
constexpr int BLOCK_PIXELS = THREADS / LANES_ACROSS;
constexpr int BLOCK_VECTORS = LANES_ACROSS * UNROLL;

// `locate` gives a pixel, as a function from a channel to its value.
template <int CHANNELS, class Locate>
__device__ __forceinline__ void copy_block(u32 block, u64 pixels, const Locate& locate, T* to) {
  constexpr int VECTORS = ceil_div(CHANNELS, WIDTH);
  constexpr int COLUMNS = ceil_div(VECTORS, BLOCK_VECTORS);
  constexpr int LANES_ALONG = 32 / LANES_ACROSS;
  const u64 pixel =
      u64{block / COLUMNS} * BLOCK_PIXELS + threadIdx.x / 32 * LANES_ALONG + threadIdx.x % LANES_ALONG;
  const int first = block % COLUMNS * BLOCK_VECTORS + threadIdx.x % 32 / LANES_ALONG;
  if (pixel >= pixels) return;

  const auto read = locate(pixel);
  Vector<T, WIDTH> vectors[UNROLL];
#pragma unroll
  for (int i = 0; i < UNROLL * WIDTH; ++i) {
    const int channel = (first + i / WIDTH * LANES_ACROSS) * WIDTH + i % WIDTH;
    vectors[i / WIDTH].at[i % WIDTH] = channel < CHANNELS ? read(channel) : T{};
  }
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    const int vector = first + i * LANES_ACROSS;
    if (vector < VECTORS) reinterpret_cast<Vector<T, WIDTH>*>(to)[pixel * VECTORS + vector] = vectors[i];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_repack(const __grid_constant__ ConvParams params, T* packed_input, T* packed_weight,
                u32 input_blocks) {
  const Conv conv{params};
  wait_for_prior_kernel();
  release_next_kernel();
  if (blockIdx.x < input_blocks) {
    constexpr int FOLDED = FOLD_WIDTH ? KW : 1;
    const int width = FOLD_WIDTH ? conv.out_w() : conv.in_w();
    const auto locate = [&](u64 index) {
      Pixel at = pixel_in<u64>(index, conv.in_d(), conv.in_h(), width);
      if constexpr (FOLD_WIDTH) at.w = at.w * STRIDE_W - PAD_W;
      return [&conv, at](u32 channel) {
        const Pixel from{at.n, at.d, at.h,
                         FOLD_WIDTH ? at.w + int(channel / IN_CHANNELS) * DILATION_W : at.w};
        if (FOLD_WIDTH && !conv.in_input(from)) return T{};
        const int own = FOLD_WIDTH ? channel % IN_CHANNELS : channel;
        return conv.input()[conv.input_offset(from) + own * conv.input_channel_stride()];
      };
    };
    copy_block<FOLDED * IN_CHANNELS>(blockIdx.x, params.batch * conv.in_d() * conv.in_h() * width, locate,
                                     packed_input);
  } else {
    const auto locate = [&](u64 index) {
      const T* from = conv.weight() + weight_offset(index / TAPS, tap_at(index % TAPS), 0);
      return [from](int channel) { return from[channel * WEIGHT::C]; };
    };
    copy_block<GROUP_IN>(blockIdx.x - input_blocks, u64{OUT_CHANNELS} * TAPS, locate, packed_weight);
  }
}
