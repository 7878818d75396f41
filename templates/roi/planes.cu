// RoI pool's gradient, summed in shared memory and written once. It follows roi/list_boxes.cu.
//
// Constants: those of roi/geometry.cuh and roi/input_strides.cuh; CHANNELS; BLOCK_C; BAND, the pixels of a
// block; WARPS; SPREAD; ACROSS, if the input's channels lie closer than its columns; UNROLL; ORDERED and
// MATCH_BITS, or ADDS; VECTOR; FLAT, if a box's elements lie in one piece, channel after channel; else
// CHANNELS_INNER, if a piece runs along the channels; {OUTPUT,ARGMAX}_STRIDE_{N,C,H,W}, where the input and
// the output are the forward op's.
//
// A block has BLOCK_C planes of one image, or a band of them if they do not fit, and streams all of the
// image's boxes in pieces of VECTOR elements. The bins of a small box share few pixels, and lanes that meet
// in a pixel must take turns. So a thread first merges its own elements, and a warp reads SPREAD boxes at
// once. With ORDERED each warp has its own copy of the planes, and its lanes take turns in their order.
// Without, all warps add to one copy atomically.
#include <common/types.cuh>

#include "ptx/block.cuh"
#include "roi/geometry.cuh"
#include "roi/input_strides.cuh"
#include "roi/shared_sums.cuh"

constexpr int THREADS = WARPS * 32;
constexpr int LANES = 32 / SPREAD;
constexpr int COPIES = ORDERED ? WARPS : 1;
constexpr int SUMS = BLOCK_C * BAND;
constexpr u32 SLABS = ceil_div(CHANNELS, BLOCK_C);

// Flat pieces are aligned, so the first and the last may reach into a neighbouring slab.
constexpr int ELEMENTS = BLOCK_C * BINS;
constexpr int MOST_SKEW = ELEMENTS % VECTOR == 0 ? 0 : VECTOR - (ELEMENTS % 2 == 0 ? 2 : 1);
constexpr int PIECES = ceil_div(ELEMENTS + MOST_SKEW, VECTOR);

static_assert(32 % SPREAD == 0 && VECTOR <= 4 && BAND % 4 == 0);
static_assert(FLAT || VECTOR == 1 || (CHANNELS_INNER && BLOCK_C % VECTOR == 0 && CHANNELS % VECTOR == 0));

// Which piece of which box. A box of NOWHERE has nothing.
struct Place {
  int roi;
  int piece;
};

// A thread's way through the list: it has every SPREAD-th box, and shares that with LANES lanes of each warp.
class Walk {
  static constexpr int STEP = WARPS * LANES;

 public:
  __device__ __forceinline__ Walk(const int* boxes, int count) : boxes_(boxes), count_(count) {
    const int first = threadIdx.x / 32 * LANES + threadIdx.x % LANES;
    entry_ = first / PIECES * SPREAD + threadIdx.x % 32 / LANES;
    piece_ = first % PIECES;
  }

  __device__ __forceinline__ i64 steps() const {
    return ceil_div(static_cast<i64>(ceil_div(count_, SPREAD)) * PIECES, STEP);
  }

  __device__ __forceinline__ Place next() {
    const Place place{entry_ < count_ ? boxes_[entry_] : NOWHERE, piece_};
    piece_ += STEP % PIECES;
    entry_ += STEP / PIECES * SPREAD;
    if (piece_ >= PIECES) {
      piece_ -= PIECES;
      entry_ += SPREAD;
    }
    return place;
  }

 private:
  const int* boxes_;
  u32 count_;
  u32 entry_;
  int piece_;
};

struct Piece {
  Vector<T, VECTOR> gradients;
  Vector<i32, VECTOR> winners;
  int first;  // Its first element's number in the slab.
};

// The block's channels of every box.
struct Slab {
  const T* gradients;
  const i32* winners;
  int channels;
  int skew;

  __device__ __forceinline__ static u32 channel_of(u32 element) {
    return BLOCK_C == 1 ? 0 : CHANNELS_INNER ? element % BLOCK_C : element / BINS;
  }

  __device__ __forceinline__ Piece read(Place place) const {
    Piece piece{};
    piece.first = place.piece * VECTOR - skew;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) piece.winners.at[i] = NOWHERE;
    const int channel = channel_of(piece.first);
    if (place.roi == NOWHERE || (FLAT ? piece.first >= channels * BINS : channel >= channels)) return piece;

    const u32 bin = CHANNELS_INNER ? static_cast<u32>(piece.first) / BLOCK_C : piece.first - channel * BINS;
    const auto offset = [&](i64 box_stride, i64 channel_stride, i64 row_stride, i64 column_stride) {
      if (FLAT) return place.roi * box_stride + piece.first;
      const i64 plane = place.roi * box_stride + channel * channel_stride;
      if (row_stride == POOLED_W * column_stride) return plane + bin * column_stride;
      return plane + bin / POOLED_W * row_stride + bin % POOLED_W * column_stride;
    };
    piece.gradients = *reinterpret_cast<const Vector<T, VECTOR>*>(
        gradients + offset(OUTPUT_STRIDE_N, OUTPUT_STRIDE_C, OUTPUT_STRIDE_H, OUTPUT_STRIDE_W));
    piece.winners = *reinterpret_cast<const Vector<i32, VECTOR>*>(
        winners + offset(ARGMAX_STRIDE_N, ARGMAX_STRIDE_C, ARGMAX_STRIDE_H, ARGMAX_STRIDE_W));
    return piece;
  }
};

__device__ __forceinline__ void add_piece(Real* sums, const Piece& piece, u32 first_pixel, u32 pixels) {
  int targets[VECTOR];
  Real values[VECTOR];
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) {
    const u32 element = piece.first + i;
    const u32 pixel = piece.winners.at[i] - first_pixel;
    const bool is_here = pixel < pixels && (MOST_SKEW == 0 || element < ELEMENTS);
    targets[i] = is_here ? static_cast<int>(Slab::channel_of(element) * BAND + pixel) : NOWHERE;
    values[i] = widen(piece.gradients.at[i]);
    if (FLAT && i > 0 && targets[i] == targets[i - 1]) {
      values[i] += values[i - 1];
      targets[i - 1] = NOWHERE;
    }
  }

  if constexpr (ORDERED) {
    add_in_turns<MATCH_BITS>(sums, targets, values);
  } else {
    add_atomically<ADDS>(sums, targets, values);
  }
}

__device__ __forceinline__ void write_planes(T* planes, const Real* sums, int channels, u32 first_pixel,
                                             u32 pixels, int width, InputStrides strides) {
#pragma unroll 4
  for (u32 at = threadIdx.x; at < SUMS; at += THREADS) {
    const int channel = ACROSS ? at % BLOCK_C : at / BAND;
    const u32 within = ACROSS ? at / BLOCK_C : at % BAND;
    Real sum = sums[channel * BAND + within];
#pragma unroll
    for (int copy = 1; copy < COPIES; ++copy) sum += sums[copy * SUMS + channel * BAND + within];
    const u32 pixel = first_pixel + within;
    const i64 offset = strides.h() == width * INPUT_STRIDE_W
                           ? pixel * INPUT_STRIDE_W
                           : pixel / width * strides.h() + pixel % width * INPUT_STRIDE_W;
    if (channel < channels && within < pixels) planes[channel * strides.c() + offset] = narrow<T>(sum);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    roi_planes(const T* grad_output, const i32* argmax, const Span* lists, const int* boxes, T* grad_input,
               Extents extents, InputStrides strides) {
  Real* const sums = reinterpret_cast<Real*>(dynamic_shared());
  for (int at = threadIdx.x; at < COPIES * SUMS / 4; at += THREADS) {
    reinterpret_cast<Vector<Real, 4>*>(sums)[at] = {};
  }
  __syncthreads();

  const u32 image_pixels = static_cast<u32>(extents.height()) * extents.width();
  const u32 bands = ceil_div(image_pixels, BAND);
  const u32 first_pixel = blockIdx.x % bands * BAND;
  const u32 pixels = smaller<u32>(image_pixels - first_pixel, BAND);
  const int first_channel = blockIdx.x / bands % SLABS * BLOCK_C;
  const u32 image = blockIdx.x / bands / SLABS;
  const Slab slab{grad_output + first_channel * OUTPUT_STRIDE_C, argmax + first_channel * ARGMAX_STRIDE_C,
                  CHANNELS % BLOCK_C == 0 ? BLOCK_C : smaller(CHANNELS - first_channel, BLOCK_C),
                  MOST_SKEW == 0 ? 0 : static_cast<int>(static_cast<u32>(first_channel) * BINS % VECTOR)};

  wait_for_prior_kernel();
  release_next_kernel();
  const Span list = lists[image];
  Walk walk(boxes + list.first, list.count);

  // While a thread adds some pieces, the next are on their way, and so are the box numbers of those after.
  Place places[UNROLL];
  Piece coming[UNROLL];
  const auto advance = [&] {
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) coming[i] = slab.read(places[i]);
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) places[i] = walk.next();
  };
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) places[i] = walk.next();
  advance();
  Real* const own_sums = sums + (ORDERED ? threadIdx.x / 32 * SUMS : 0);
#pragma unroll 1
  for (i64 left = walk.steps(); left > 0; left -= UNROLL) {
    Piece pieces[UNROLL];
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) pieces[i] = coming[i];
    advance();
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) add_piece(own_sums, pieces[i], first_pixel, pixels);
  }

  __syncthreads();
  write_planes(grad_input + image * strides.n() + first_channel * strides.c(), sums, slab.channels,
               first_pixel, pixels, extents.width(), strides);
}
