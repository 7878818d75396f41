// The tile policies of conv/gemm_mma.cu: where a stage keeps each piece, and how a warp multiplies 16 of its
// pixels by 16 of its channels over one slice. Rows that are a multiple of 8 apart are ROW_PITCH bytes a row
// apart. TMA fills a stage with BOXES boxes side by side.
#pragma once

#include "common/swizzle.cuh"
#include "conv/mma_shape.cuh"
#include "ptx/matrix.cuh"
#include "ptx/mma.cuh"
#include "ptx/wmma.cuh"

// ldmatrix and mma.sync over one swizzled matrix.
struct MmaTile {
  static constexpr int ROW_PITCH = ROW_BYTES;
  static constexpr int STAGE_BYTES = STAGE_ROWS * ROW_BYTES;
  static constexpr int BOXES = 1;

  using Fragment = Vector<u32, 4>;
  struct Accumulators {
    f32 half[2][4];
  };

  static __device__ __forceinline__ u32 offset(u32 row, u32 piece) {
    return Swizzled<ROW_BYTES>::offset(row, piece);
  }

  static __device__ __forceinline__ Fragment load_input(const u8* rows, u32 first, int slice) {
    const u32 lane = threadIdx.x % 32;
    return load_matrices(rows + (offset(first + lane % 16, lane / 16) ^ 32 * slice));
  }

  // In the order that puts the two registers of each product side by side.
  static __device__ __forceinline__ Fragment load_weight(const u8* rows, u32 first, int slice) {
    const u32 lane = threadIdx.x % 32;
    return load_matrices(rows + (offset(first + lane / 16 * 8 + lane % 8, lane / 8 % 2) ^ 32 * slice));
  }

  static __device__ __forceinline__ void multiply(Accumulators& acc, const Fragment& input,
                                                  const Fragment& weight) {
    mma<T>(acc.half[0], input, weight.at[0], weight.at[1]);
    mma<T>(acc.half[1], input, weight.at[2], weight.at[3]);
  }

  template <int PITCH>
  static __device__ __forceinline__ void store(f32* to, const Accumulators& acc) {
    const u32 lane = threadIdx.x % 32;
    f32* mine = to + lane / 4 * PITCH + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const f32* pair = &acc.half[i / 2][i % 2 * 2];
      *reinterpret_cast<Vector<f32, 2>*>(mine + i % 2 * 8 * PITCH + i / 2 * 8) = {{pair[0], pair[1]}};
    }
  }
};

// wmma over dense tiles of 16 rows by one slice: all of the first slice's tiles, then the next one's.
struct CmmaTile {
  static constexpr int ROW_PITCH = 32;
  // Puts one row's slices on different banks, for the threads that write them together. A TMA box must start
  // at a multiple of 128 bytes.
  static constexpr int SKEW = TMA_LOADS ? 0 : 128 / SLICES;
  static constexpr int SLICE_BYTES = STAGE_ROWS * ROW_PITCH + SKEW;
  static constexpr int STAGE_BYTES = SLICES * SLICE_BYTES;
  static constexpr int BOXES = SLICES;

  using Fragment = WmmaOperand<T>;
  using Accumulators = WmmaSums;

  static __device__ __forceinline__ u32 offset(u32 row, u32 piece) {
    return piece / 2 * SLICE_BYTES + row * ROW_PITCH + piece % 2 * 16;
  }

  static __device__ __forceinline__ Fragment load_input(const u8* rows, u32 first, int slice) {
    return wmma_load_a<T>(rows + offset(first, 2 * slice));
  }

  static __device__ __forceinline__ Fragment load_weight(const u8* rows, u32 first, int slice) {
    return wmma_load_b<T>(rows + offset(first, 2 * slice));
  }

  static __device__ __forceinline__ void multiply(Accumulators& acc, const Fragment& input,
                                                  const Fragment& weight) {
    wmma<T>(acc, input, weight);
  }

  template <int PITCH>
  static __device__ __forceinline__ void store(f32* to, const Accumulators& acc) {
    wmma_store<T, PITCH>(to, acc);
  }
};
