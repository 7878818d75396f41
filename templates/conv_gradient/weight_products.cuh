// The math policies of conv_gradient/weight_gemm.cu. A warp holds WARP_M x WARP_N sums. Each policy has:
//   add(stage, fetch)  adds a stage's products, and calls `fetch` where its loads hide best
//   finish()           adds what is still held
//   get(i, j)          a thread's sum at `row(i)` and `column(j)` of the warp's, for i < ROWS and j <
//   COLUMNS;
//                      columns come in runs of JOINED neighbours
#pragma once

#include "conv_gradient/weight_panels.cuh"
#include "ptx/matrix.cuh"
#include "ptx/mma.cuh"

constexpr int WARP_M = BLOCK_M / (WARPS / WARPS_N);
constexpr int WARP_N = BLOCK_N / WARPS_N;

static_assert(WARP_M % 16 == 0 && WARP_N % 16 == 0 && WARP_M * WARP_N * WARPS == BLOCK_M * BLOCK_N);

__device__ __forceinline__ int warp_row() { return threadIdx.x / 32 / WARPS_N * WARP_M; }
__device__ __forceinline__ int warp_column() { return threadIdx.x / 32 % WARPS_N * WARP_N; }

// mma.sync. Each slice of 32 bytes of pixels is multiplied while the next is read, across barriers too.
template <class Element>
class TensorProducts {
 public:
  static constexpr int ROWS = WARP_M / 8;
  static constexpr int COLUMNS = WARP_N / 4;
  static constexpr int JOINED = 2;

  static __device__ int row(int i) { return 8 * i + threadIdx.x % 32 / 4; }
  static __device__ int column(int j) { return j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2; }
  __device__ f32 get(int i, int j) const { return acc_[i / 2][j / 2][i % 2 * 2 + j % 2]; }

  template <class Fetch>
  __device__ __forceinline__ void add(const u8* stage, const Fetch& fetch) {
#pragma unroll
    for (int pixel = 0; pixel < BLOCK_K; pixel += SLICE) {
      Fragments next;
#pragma unroll
      for (int i = 0; i < WARP_M / 16; ++i)
        next.output[i] = load<false>(stage + OutputPanel::offset(16 * i, pixel), warp_row());
#pragma unroll
      for (int j = 0; j < WARP_N / 16; ++j) {
        next.input[j] =
            load<true>(stage + OutputPanel::BYTES + InputPanel::offset(16 * j, pixel), warp_column());
      }
      if (pixel == 0) fetch();
      finish();
      held_ = next;
    }
  }

  __device__ __forceinline__ void finish() {
    if constexpr (sizeof(Element) == 4) {
      round_all(held_.output);
      round_all(held_.input);
    }
#pragma unroll
    for (int j = 0; j < WARP_N / 8; ++j) {
      const u32* input = held_.input[j / 2].at + j % 2 * 2;
#pragma unroll
      for (int i = 0; i < WARP_M / 16; ++i) mma<Element>(acc_[i][j], held_.output[i], input[0], input[1]);
    }
  }

 private:
  static constexpr int SLICE = 32 / sizeof(Element);

  struct Fragments {
    Vector<u32, 4> output[WARP_M / 16];
    Vector<u32, 4> input[WARP_N / 16];
  };

  // 16 rows by a slice, as four quarters in the order that `mma` takes its first or its second operand.
  template <bool IS_INPUT>
  static __device__ __forceinline__ Vector<u32, 4> load(const u8* panel, int first_row) {
    using P = Panel<IS_INPUT>;
    const int lane = threadIdx.x % 32;
    const auto quarter = [&](int i) {
      return panel +
             P::offset(first_row + (IS_INPUT ? i / 2 : i % 2) * 8, (IS_INPUT ? i % 2 : i / 2) * (SLICE / 2));
    };
    Vector<u32, 4> words;
    if constexpr (P::ALONG) {
      words = load_matrices(quarter(lane / 8) + lane % 8 * P::PITCH);
    } else if constexpr (sizeof(Element) == 2) {
      words = load_matrices_transposed(quarter(lane / 8) + lane % 8 * P::PITCH);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        words.at[i] = *reinterpret_cast<const u32*>(quarter(i) + P::offset(lane / 4, lane % 4));
    }
    return words;
  }

  // Tensor cores would cut f32 operands to TF32, and not round them.
  template <int COUNT>
  static __device__ __forceinline__ void round_all(Vector<u32, 4> (&fragments)[COUNT]) {
#pragma unroll
    for (int i = 0; i < 4 * COUNT; ++i) {
      u32& word = fragments[i / 4].at[i % 4];
      word = round_to_tf32(__uint_as_float(word));
    }
  }

  f32 acc_[WARP_M / 16][WARP_N / 8][4] = {};
  Fragments held_{};
};

// Outer products on CUDA cores. A warp's lanes are 4 rows by 8 columns.
class CoreProducts {
  static constexpr int SLICE = 16 / sizeof(Acc);

  // A thread's COUNT rows of a panel, which it shares with LANES - 1 others.
  template <class P, int COUNT, int LANES>
  struct Share {
    static constexpr int JOINED = P::ALONG ? 1 : common_divisor(COUNT, SLICE);

    static __device__ constexpr int row(int lane, int i) {
      return (i / JOINED * LANES + lane) * JOINED + i % JOINED;
    }

    static __device__ __forceinline__ void load(Acc (&values)[COUNT][SLICE], const u8* first) {
      constexpr int WIDTH = P::ALONG ? SLICE : JOINED;
#pragma unroll
      for (int at = 0; at < COUNT * SLICE; at += WIDTH) {
        const int i = P::ALONG ? at / SLICE : at % COUNT;
        const int pixel = P::ALONG ? 0 : at / COUNT;
        const auto wide =
            load_widened<WIDTH>(reinterpret_cast<const T*>(first + P::offset(row(0, i), pixel)));
#pragma unroll
        for (int k = 0; k < WIDTH; ++k) (P::ALONG ? values[i][k] : values[i + k][pixel]) = wide.at[k];
      }
    }
  };
  using OutputShare = Share<OutputPanel, WARP_M / 4, 4>;
  using InputShare = Share<InputPanel, WARP_N / 8, 8>;

 public:
  static constexpr int ROWS = WARP_M / 4;
  static constexpr int COLUMNS = WARP_N / 8;
  static constexpr int JOINED = InputShare::JOINED;

  static __device__ int row(int i) { return OutputShare::row(threadIdx.x % 32 / 8, i); }
  static __device__ int column(int j) { return InputShare::row(threadIdx.x % 8, j); }
  __device__ Acc get(int i, int j) const { return acc_[i][j]; }

  template <class Fetch>
  __device__ __forceinline__ void add(const u8* stage, const Fetch& fetch) {
    fetch();
    const u8* outputs = stage + OutputPanel::offset(warp_row() + row(0), 0);
    const u8* inputs = stage + OutputPanel::BYTES + InputPanel::offset(warp_column() + column(0), 0);
#pragma unroll 4
    for (int pixel = 0; pixel < BLOCK_K; pixel += SLICE) {
      Acc output[ROWS][SLICE];
      Acc input[COLUMNS][SLICE];
      OutputShare::load(output, outputs + OutputPanel::offset(0, pixel));
      InputShare::load(input, inputs + InputPanel::offset(0, pixel));
#pragma unroll
      for (int k = 0; k < SLICE; ++k) {
#pragma unroll
        for (int i = 0; i < ROWS; ++i) {
#pragma unroll
          for (int j = 0; j < COLUMNS; ++j) acc_[i][j] += output[i][k] * input[j][k];
        }
      }
    }
  }

  __device__ void finish() {}

 private:
  Acc acc_[ROWS][COLUMNS] = {};
};
