// Writes one box's results for one slab of BLOCK_C channels, which threads hold as VECTOR channels of a bin.
//
// Constants: those of roi/geometry.cuh; CHANNELS, BLOCK_C, VECTOR, THREADS.
#pragma once

#include "common/store_once.cuh"
#include "roi/geometry.cuh"

constexpr int LANES = BLOCK_C / VECTOR;

// N elements as whole words where they fill some, so that the compiler moves them in one access.
template <class Element, int N>
using Bits = Choose<(sizeof(Element) * N >= 4), Vector<u32, ceil_div(sizeof(Element) * N, 4)>, Element>;

// With STAGED, results pass through shared memory, so that neighbouring threads write neighbouring bins.
// WIDE says that the tensor takes writes of VECTOR elements: along the channels, or with STAGED, along a slab
// that lies in one piece.
template <class Element, i64 STRIDE_N, i64 STRIDE_C, i64 STRIDE_H, i64 STRIDE_W, bool STAGED, bool WIDE>
class SlabWriter {
  using Piece = Bits<Element, VECTOR>;
  // Each lane's channels fill BINS pieces. An odd pitch spreads the lanes over the banks.
  static constexpr int PITCH = BINS | 1;

 public:
  static constexpr int SHARED_BYTES = STAGED ? ceil_div(LANES * PITCH * sizeof(Piece), 16) * 16 : 0;

  __device__ __forceinline__ SlabWriter(Element* tensor, u8* shared, i64 roi, int first_channel)
      : slab_(tensor + roi * STRIDE_N + first_channel * STRIDE_C),
        stage_(reinterpret_cast<Element*>(shared)),
        channels_(CHANNELS % BLOCK_C == 0 ? BLOCK_C : smaller(CHANNELS - first_channel, BLOCK_C)) {}

  __device__ __forceinline__ void put(int lane, u32 bin, const Vector<Element, VECTOR>& values) const {
    if constexpr (STAGED) {
      Element* to = stage_ + lane * VECTOR * PITCH + bin;
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) to[i * BINS] = values.at[i];
    } else if constexpr (WIDE) {
      store_once(reinterpret_cast<Piece*>(address(lane * VECTOR, bin)), bits_as<Piece>(values));
    } else {
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) {
        if (lane * VECTOR + i < channels_) *address(lane * VECTOR + i, bin) = values.at[i];
      }
    }
  }

  // All threads call this, after a barrier that follows the last `put`.
  __device__ __forceinline__ void flush() const {
    if constexpr (STAGED && WIDE) {
      const u32 pieces = channels_ / VECTOR * BINS;
#pragma unroll 4
      for (u32 first = 0; first < LANES * BINS; first += THREADS) {
        const u32 piece = first + threadIdx.x;
        if (piece >= pieces) break;
        store_once(reinterpret_cast<Piece*>(slab_) + piece,
                   reinterpret_cast<const Piece*>(stage_)[piece + piece / BINS * (PITCH - BINS)]);
      }
    } else if constexpr (STAGED) {
#pragma unroll 2
      for (u32 at = threadIdx.x; at < static_cast<u32>(channels_) * BINS; at += THREADS) {
        *address(at / BINS, at % BINS) = stage_[at + at / (VECTOR * BINS) * VECTOR * (PITCH - BINS)];
      }
    }
  }

 private:
  __device__ __forceinline__ Element* address(int channel, u32 bin) const {
    if constexpr (STRIDE_H == POOLED_W * STRIDE_W) {
      return slab_ + channel * STRIDE_C + bin * STRIDE_W;
    } else {
      return slab_ + channel * STRIDE_C + bin / POOLED_W * STRIDE_H + bin % POOLED_W * STRIDE_W;
    }
  }

  Element* slab_;
  Element* stage_;
  int channels_;
};
