// The two operands of conv_gradient/weight_gemm.cu: what their rows are, and how a step of each gets from
// global to shared memory. A panel keeps its tensor's order, with pixels or rows side by side.
//
// Constants, with OUTPUT_ for the output's gradient and INPUT_ for the input:
//   ..._ALONG  whether a row's pixels lie side by side, and not a pixel's rows
//   ..._WIDTH  the pixels or rows of one access
//   ..._LANES  the threads that go side by side
//   CHUNK      the input's rows are [chunk of so many channels][tap][channel]; it divides a span's channels
//   PADDED     whether a tap can fall outside the input
#pragma once

#include "conv/lattice.cuh"
#include "conv_gradient/weight_part.cuh"
#include "ptx/async_copy.cuh"
#include "ptx/opaque.cuh"

constexpr int THREADS = 32 * WARPS;
constexpr bool HAS_ASYNC_COPY = __CUDA_ARCH__ >= 800;

// A span is BLOCK_GROUPS neighbouring groups, multiplied as if they were one.
constexpr int SPAN_IN = BLOCK_GROUPS * GROUP_IN;
constexpr int SPAN_OUT = BLOCK_GROUPS * GROUP_OUT;

static_assert(GROUPS % BLOCK_GROUPS == 0 && SPAN_IN % CHUNK == 0);

template <bool IS_INPUT>
struct Panel {
  static constexpr bool ALONG = IS_INPUT ? INPUT_ALONG : OUTPUT_ALONG;
  static constexpr int ROWS = IS_INPUT ? BLOCK_N : BLOCK_M;
  static constexpr u32 ALL_ROWS = IS_INPUT ? TAPS * SPAN_IN : SPAN_OUT;
  // The padding puts the lines that a warp reads together on different banks.
  static constexpr int PITCH = (ALONG ? BLOCK_K : ROWS) * sizeof(T) + (!ALONG && MMA && TF32 ? 32 : 16);
  static constexpr int BYTES = (ALONG ? ROWS : BLOCK_K) * PITCH;

  static __device__ constexpr int offset(int row, int pixel) {
    return ALONG ? row * PITCH + pixel * int{sizeof(T)} : pixel * PITCH + row * int{sizeof(T)};
  }
  static __device__ int tap(u32 row) { return IS_INPUT ? row / CHUNK % TAPS : 0; }
  // In the span.
  static __device__ int channel(u32 row) {
    return IS_INPUT && TAPS > 1 ? row / CHUNK / TAPS * CHUNK + row % CHUNK : row;
  }
};

using OutputPanel = Panel<false>;
using InputPanel = Panel<true>;

constexpr int STAGE_BYTES = OutputPanel::BYTES + InputPanel::BYTES;

// Moves an output pixel on by COUNT, with no division where the extents are stamped.
template <u32 COUNT>
__device__ __forceinline__ void advance(const Conv& conv, Pixel& at) {
  const Pixel by = conv.pixel(COUNT);
  const auto add = [](int& digit, int more, int extent) {
    const u32 sum = static_cast<u32>(digit) + more;
    const bool carries = sum >= static_cast<u32>(extent);
    digit = carries ? sum - extent : sum;
    return int{carries};
  };
  int carry = add(at.w, by.w, conv.out_w());
  if constexpr (RANK > 1) carry = add(at.h, by.h + carry, conv.out_h());
  if constexpr (RANK > 2) carry = add(at.d, by.d + carry, conv.out_d());
  at.n += by.n + carry;
}

// One thread's share of a panel, step after step. In each of PASSES it takes one pixel or access of pixels,
// and RUNS runs of rows. A run lies within one tap, so it needs one address and one test of the bounds.
template <bool IS_INPUT>
class PanelLoader {
  using P = Panel<IS_INPUT>;
  static constexpr int WIDTH = IS_INPUT ? INPUT_WIDTH : OUTPUT_WIDTH;
  static constexpr int LANES = IS_INPUT ? INPUT_LANES : OUTPUT_LANES;
  static constexpr int THREAD_ROWS = THREADS / LANES;
  static constexpr bool HAS_TAPS = IS_INPUT && TAPS > 1;
  static constexpr bool ASYNC = HAS_ASYNC_COPY && WIDTH * sizeof(T) >= 4;

  static constexpr int PASS_PIXELS = P::ALONG ? LANES * WIDTH : THREAD_ROWS;
  static constexpr int PASSES = BLOCK_K / PASS_PIXELS;
  static constexpr int ACCESSES = ceil_div(P::ROWS, P::ALONG ? THREAD_ROWS : LANES* WIDTH);  // In one pass.
  static constexpr int RUN =
      P::ALONG ? common_divisor(common_divisor(ACCESSES, P::ROWS), IS_INPUT ? CHUNK : SPAN_OUT) : 1;
  static constexpr int RUNS = ACCESSES / RUN;
  static constexpr int RUN_PITCH = P::ALONG ? RUN : LANES * WIDTH;
  static constexpr bool FILLS_PANEL = ACCESSES * (P::ALONG ? THREAD_ROWS : LANES * WIDTH) == P::ROWS;
  static_assert(THREADS % LANES == 0 && BLOCK_K % PASS_PIXELS == 0);

 public:
  __device__ __forceinline__ PanelLoader(const Conv& conv, const Part& part, int span, u32 first_row)
      : conv_(conv) {
    const int lane = threadIdx.x % LANES;
    const int thread_tile = threadIdx.x / LANES;
    const int pixel = P::ALONG ? lane * WIDTH : thread_tile;
    row_ = P::ALONG ? thread_tile * ACCESSES : lane * WIDTH;
    place_ = P::offset(row_, pixel) + (IS_INPUT ? OutputPanel::BYTES : 0);
    rows_left_ = P::ALL_ROWS - first_row - row_;
    at_ = conv.pixel<u64>(part.first * BLOCK_K + pixel);
    if constexpr (RANK < 3) at_.d = 0;
    if constexpr (RANK < 2) at_.h = 0;

    const T* tensor = IS_INPUT ? conv.input() : conv.output();
    const i64 channel = i64{span} * (IS_INPUT ? SPAN_IN : SPAN_OUT) + (HAS_TAPS ? 0 : first_row + row_);
    base_ = reinterpret_cast<const u8*>(tensor) + channel * channel_bytes();
#pragma unroll
    for (int run = 0; run < RUNS; ++run) {
      const u32 row = first_row + row_ + run * RUN_PITCH;
      const Tap tap = tap_at(P::tap(row));
      reach_[run] = {0, tap.d * DILATION_D, tap.h * DILATION_H, tap.w * DILATION_W};
      run_bytes_[run] = conv.input_offset(reach_[run]) * i64{sizeof(T)} +
                        (HAS_TAPS ? P::channel(row) : run * RUN_PITCH) * channel_bytes();
    }
  }

  // Starts the next step's loads. Images from `batch` on are zeros.
  __device__ __forceinline__ void fetch(u8* stage, int batch) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const Pixel corner = IS_INPUT ? source_of(at_) : at_;
      const u8* pixel =
          base_ + (IS_INPUT ? conv_.input_offset(corner) : conv_.offsets(corner).output) * i64{sizeof(T)};
#pragma unroll
      for (int run = 0; run < RUNS; ++run) {
        if (!has_run(run)) continue;
        const bool exists = P::ALL_ROWS % P::ROWS == 0 || run * RUN_PITCH < rows_left_;
        const bool valid = (at_.n < batch) & exists & sees(corner, reach_[run]);
        const u8* first = RUN > 1 ? opaque_global(pixel + run_bytes_[run]) : pixel + run_bytes_[run];
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
          const u8* from = first + i * channel_bytes();
          if constexpr (ASYNC) {
            copy_async<WIDTH * sizeof(T)>(place(stage, pass, run, i), from, valid);
          } else {
            held_[pass][run][i] = raw_or_zeros<WIDTH>(from, valid);
          }
        }
      }
      advance<PASS_PIXELS>(conv_, at_);
    }
  }

  // Ordinary loads wait in registers until this.
  __device__ __forceinline__ void land(u8* stage) const {
    if constexpr (!ASYNC) {
#pragma unroll
      for (int i = 0; i < PASSES * ACCESSES; ++i) {
        const int pass = i / ACCESSES;
        const int run = i / RUN % RUNS;
        if (has_run(run))
          *reinterpret_cast<Raw<WIDTH>*>(place(stage, pass, run, i % RUN)) = held_[pass][run][i % RUN];
      }
    }
  }

 private:
  // A lone channel may have any stride, but the rows past it need aligned addresses too.
  __device__ i64 channel_bytes() const {
    if constexpr ((IS_INPUT ? IN_CHANNELS : OUT_CHANNELS) == 1) return 0;
    return (IS_INPUT ? conv_.input_channel_stride() : conv_.output_channel_stride()) * i64{sizeof(T)};
  }
  __device__ bool has_run(int run) const { return FILLS_PANEL || row_ + run * RUN_PITCH < P::ROWS; }
  __device__ u8* place(u8* stage, int pass, int run, int i) const {
    return stage + place_ + P::offset(run * RUN_PITCH + i, pass * PASS_PIXELS);
  }
  __device__ bool sees(Pixel corner, Pixel reach) const {
    if constexpr (!IS_INPUT || !PADDED) return true;
    return (static_cast<u32>(corner.w + reach.w) < static_cast<u32>(conv_.in_w())) &
           (RANK < 2 || static_cast<u32>(corner.h + reach.h) < static_cast<u32>(conv_.in_h())) &
           (RANK < 3 || static_cast<u32>(corner.d + reach.d) < static_cast<u32>(conv_.in_d()));
  }

  const Conv& conv_;
  int row_;  // This thread's first, in the panel.
  int rows_left_;
  int place_;
  Pixel at_;
  const u8* base_;
  Pixel reach_[RUNS];
  i64 run_bytes_[RUNS];
  Raw<WIDTH> held_[PASSES][RUNS][RUN];
};
