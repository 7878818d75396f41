// Copies features of any strides to [image, slab, pixel, BLOCK_C]: channels-last within each slab of BLOCK_C
// channels, with zeros past the last channel.
//
// Constants: those of roi/extents.cuh and roi/input_strides.cuh; BYTES of an element; CHANNELS; THREADS;
// BLOCK_C; VECTOR, the channels in one write; RUN, the pixels in one read.
//
// A block has neighbouring pixels of one slab. A thread reads RUN pixels of VECTOR channels, and transposes
// them in its registers.
#include <common/types.cuh>

#include "ptx/block.cuh"
#include "roi/extents.cuh"
#include "roi/input_strides.cuh"

using Element = Choose<BYTES == 2, u16, Choose<BYTES == 4, u32, u64>>;

constexpr int LANES = BLOCK_C / VECTOR;
constexpr u32 SLABS = ceil_div(CHANNELS, BLOCK_C);
constexpr u32 BLOCK_PIXELS = THREADS / LANES * RUN;

static_assert(THREADS % LANES == 0 && WIDTH % RUN == 0 && (RUN == 1 || INPUT_STRIDE_W == 1));

extern "C" __global__ void __launch_bounds__(THREADS)
    roi_pack(const Element* input, Element* packed, Extents extents, InputStrides strides) {
  wait_for_prior_kernel();
  release_next_kernel();

  const u64 pixels = static_cast<u64>(extents.height()) * extents.width();
  const u32 blocks_per_slab = ceil_div(pixels, BLOCK_PIXELS);
  const u32 image_slab = blockIdx.x / blocks_per_slab;
  const u64 pixel = static_cast<u64>(blockIdx.x % blocks_per_slab) * BLOCK_PIXELS + threadIdx.x / LANES * RUN;
  if (pixel >= pixels) return;
  const int slab_channel = threadIdx.x % LANES * VECTOR;
  const int channel = image_slab % SLABS * BLOCK_C + slab_channel;

  const u64 y = HEIGHT == 1 ? 0 : pixel / extents.width();
  const Element* from = input + image_slab / SLABS * strides.n() + channel * strides.c() + y * strides.h() +
                        (pixel - y * extents.width()) * INPUT_STRIDE_W;
  Vector<Element, RUN> runs[VECTOR] = {};
#pragma unroll
  for (int c = 0; c < VECTOR; ++c) {
    if (CHANNELS % BLOCK_C == 0 || channel + c < CHANNELS) {
      runs[c] = *reinterpret_cast<const Vector<Element, RUN>*>(from + c * strides.c());
    }
  }

  Element* to = packed + (image_slab * pixels + pixel) * BLOCK_C + slab_channel;
#pragma unroll
  for (int p = 0; p < RUN; ++p) {
    Vector<Element, VECTOR> channels;
#pragma unroll
    for (int c = 0; c < VECTOR; ++c) channels.at[c] = runs[c].at[p];
    *reinterpret_cast<Vector<Element, VECTOR>*>(to + p * BLOCK_C) = channels;
  }
}
