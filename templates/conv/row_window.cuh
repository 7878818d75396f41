// What THREAD_OW neighbouring outputs read of one contiguous input row, in the fewest aligned accesses.
//
// Constants, beside those of conv/geometry.cuh:
//   THREAD_OW     the first output is a multiple of it
//   INPUT_VECTOR  the widest access; it divides the row's length, and the input column of any first output
#pragma once

#include "common/numeric.cuh"
#include "conv/copy.cuh"
#include "conv/geometry.cuh"

// Only the load is conditional, so that it becomes a predicate and not a branch.
template <int N>
__device__ __forceinline__ Vector<Acc, N> load_or_zero(const T* from, bool valid) {
  Bits<N> bits{};
  if (valid) bits = *reinterpret_cast<const Bits<N>*>(from);
  Vector<Acc, N> wide;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (sizeof(T) > 2) {
      wide.at[i] = bits.at[i];
    } else if constexpr (N == 1) {
      wide.at[i] = widen(T{bits});
    } else {
      wide.at[i] = widen_pair<T>(bits.at[i / 2]).at[i % 2];
    }
  }
  return wide;
}

// Columns here count from the one that the first output reads at the first tap.
namespace row_window {

constexpr int END = (THREAD_OW - 1) * STRIDE_W + (KW - 1) * DILATION_W + 1;

// The first column from `least` on that some output reads; END for none.
__device__ constexpr int next_read(int least) {
  int next = END;
  for (int kw = 0; kw < KW; ++kw) {
    const int i = ceil_div(larger(least - kw * DILATION_W, 0), STRIDE_W);
    if (i < THREAD_OW) next = smaller(next, kw * DILATION_W + i * STRIDE_W);
  }
  return next;
}

__device__ constexpr int aligned(int column, int width) { return column - ((column - PAD_W) & (width - 1)); }

// The narrowest access that holds all that is read of a column's vector, from that column on.
__device__ constexpr int width_at(int column) {
  const int end = smaller(aligned(column, INPUT_VECTOR) + INPUT_VECTOR, END);
  int width = 1;
  while (next_read(aligned(column, width) + width) < end) width *= 2;
  return width;
}

// Whether no thread finds a column in the padding.
__device__ constexpr bool is_inside(int column) {
  return IN_W > 0 && column >= PAD_W &&
         (OUT_W - 1) / THREAD_OW * THREAD_OW * STRIDE_W - PAD_W + column < IN_W;
}

}  // namespace row_window

struct RowWindow {
  Acc at[KW][THREAD_OW];  // By tap and output. Those of one input share a register.

  // `from` is column `w` of the row, which may lie in the padding.
  template <int COLUMN = 0>
  __device__ __forceinline__ void load(const Conv& conv, const T* from, int w, bool has_row) {
    constexpr int WIDTH = row_window::width_at(COLUMN);
    constexpr int FIRST = row_window::aligned(COLUMN, WIDTH);
    constexpr int NEXT = row_window::next_read(FIRST + WIDTH);
    constexpr bool INSIDE = row_window::is_inside(FIRST);
    const auto values =
        load_or_zero<WIDTH>(from + FIRST, has_row && (INSIDE || static_cast<u32>(w + FIRST) < conv.in_w()));
#pragma unroll
    for (int i = 0; i < THREAD_OW; ++i) {
#pragma unroll
      for (int j = 0; j < WIDTH; ++j) {
        const int reach = FIRST + j - i * STRIDE_W;
        if (reach >= 0 && reach % DILATION_W == 0 && reach / DILATION_W < KW)
          at[reach / DILATION_W][i] = values.at[j];
      }
    }
    if constexpr (NEXT < row_window::END) load<NEXT>(conv, from, w, has_row);
  }
};
