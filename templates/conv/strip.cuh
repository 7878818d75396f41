// Convolutions whose output channels read only input channels near their own, one strip of the output a
// block. A strip is BLOCK_N channels of BLOCK_OW columns. The block walks down it a row a step, and each step
// brings in only the input lines that the last did not need, through a ring of STAGES in shared memory. So
// the sums of several rows are under way at once. In one dimension, a step moves BLOCK_OW columns on instead.
//
// Constants, beside those of conv/geometry.cuh:
//   BLOCK_N, BLOCK_OW, STAGES, THREADS, BLOCKS_PER_SM, SHARED_BYTES
//   PADDED_OW      BLOCK_OW rounded up to whole threads or warps; the extra columns hold anything
//   PIXEL_BYTES    from one pixel of a line to the next
//   FILTER_VECTOR  weights in one access; more than 1 only where they are dense
#pragma once

#include "conv/copy.cuh"
#include "conv/geometry.cuh"
#include "conv/lattice.cuh"
#include "conv/strip_grid.cuh"

// A step's lines serve this many output rows: the one that it finishes, and those that follow.
constexpr int OPEN_ROWS = ceil_div(KH, Rows::STEP);
constexpr int LINES = KD * Rows::FRESH;
constexpr int LINE_BYTES = ceil_div(Columns::inputs(PADDED_OW) * PIXEL_BYTES, 16) * 16;
constexpr int STAGE_BYTES = LINES * LINE_BYTES;
constexpr int RING_BYTES = STAGES * STAGE_BYTES;
constexpr int FILTER_BYTES = BLOCK_N * TAPS * GROUP_IN * sizeof(T);

// From the outputs of one step to those of the next.
constexpr int STEP_H = RANK == 1 ? 0 : Rows::PHASES;
constexpr int STEP_W = RANK == 1 ? BLOCK_OW * Columns::PHASES : 0;

static_assert(IN_CHANNELS == OUT_CHANNELS && INPUT::C == 1 && STAGES >= 2);
static_assert(RING_BYTES + FILTER_BYTES <= SHARED_BYTES);

// The filter row, over all planes, that joins a line to the output row `ahead` of the one being finished;
// negative for none.
__device__ constexpr int filter_row(int line, int ahead) {
  const int kh = KH - Rows::FRESH + line % Rows::FRESH - ahead * Rows::STEP;
  return kh < 0 ? -1 : line / Rows::FRESH * KH + kh;
}

struct Strip {
  Pixel first;
  int channel;
  int columns_left;  // In its phase, from `first` to the edge of the image.
  int steps;         // Step s finishes the strip's row s.
  int first_step;    // Those before 0 only open rows.

  // Blocks count channels, then columns, rows, planes and images, so that neighbours share their lines in L2.
  __device__ __forceinline__ Strip(const Conv& conv, const StripGrid& grid) {
    constexpr u32 CHANNEL_BLOCKS = ceil_div(OUT_CHANNELS, BLOCK_N);
    channel = blockIdx.x % CHANNEL_BLOCKS * BLOCK_N;
    first = pixel_in<u32>(blockIdx.x / CHANNEL_BLOCKS, conv.out_d(), RANK == 1 ? 1 : grid.down, grid.across);
    first.h = start<Rows>(first.h, conv.out_h(), grid.steps);
    first.w = start<Columns>(first.w, conv.out_w(), RANK == 1 ? grid.steps * BLOCK_OW : BLOCK_OW);
    columns_left = ceil_div(conv.out_w() - first.w, Columns::PHASES);
    steps = smaller(grid.steps, RANK == 1 ? ceil_div(columns_left, BLOCK_OW)
                                          : ceil_div(conv.out_h() - first.h, Rows::PHASES));
    // Steps that lie wholly in the top padding add nothing.
    const int last_line = source_of(first, {0, KH - 1, 0}).h;
    first_step = -smaller(OPEN_ROWS - 1, larger(last_line, 0) / (Rows::PHASES * STRIDE_H));
  }

  // A phase may be one output shorter than the first.
  __device__ bool empty() const { return steps <= 0 || columns_left <= 0; }

  __device__ int columns(int step) const {
    return smaller(BLOCK_OW, columns_left - (RANK == 1 ? step * BLOCK_OW : 0));
  }

  __device__ Pixel pixel(int step, int column) const {
    return {first.n, first.d, first.h + step * STEP_H, first.w + step * STEP_W + column * Columns::PHASES};
  }

 private:
  template <class Axis>
  static __device__ int start(u32 index, u32 extent, u32 length) {
    const u32 phases = Axis::PHASES == 1 ? 1 : smaller<u32>(Axis::PHASES, extent);
    return index % phases + index / phases * length * Axis::PHASES;
  }
};

// The offsets of the result that lies so many steps and columns on.
__device__ __forceinline__ ResultOffsets moved(const Conv& conv, ResultOffsets offsets, int steps,
                                               int columns) {
  return offsets + conv.offsets({0, 0, steps * STEP_H, steps * STEP_W + columns * Columns::PHASES});
}

// Loads the input of a block's strip. A stage is [LINES][Columns::inputs][BLOCK_N], with zeros for the
// padding and past the last channel. All threads make every call.
class StripLoader {
 public:
  // Waits for the prior kernel, and starts to load the filter and fill the ring.
  __device__ __forceinline__ StripLoader(const Conv& conv, const Strip& strip, const StripGrid& grid)
      : conv_(conv), column_(threadIdx.x / PIECES), steps_left_(strip.steps - strip.first_step) {
    const int channel = threadIdx.x % PIECES * WIDTH;
    has_channel_ = IN_CHANNELS % BLOCK_N == 0 || strip.channel + channel < IN_CHANNELS;
    at_ = source_of(strip.pixel(strip.first_step, 0), {0, KH - Rows::FRESH, 0});
    at_.w += Columns::distance(column_);
    from_ = conv.input() + conv.input_offset(at_) + strip.channel + channel;
    to_ = dynamic_shared() + column_ * PIXEL_BYTES + channel * sizeof(T);

    wait_for_prior_kernel();
    if (grid.leaves_room) release_next_kernel();
    load_filter(strip.channel);
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; ++stage) load_stage();
  }

  // Waits for the filter, [BLOCK_N][TAPS][GROUP_IN], at a barrier of the block.
  __device__ __forceinline__ const T* filter() const {
    if constexpr (HAS_ASYNC_COPY) copy_async_wait<STAGES - 1>();
    __syncthreads();
    return reinterpret_cast<const T*>(scratch());
  }

  // The filter's memory, which is free after the first `next`.
  static __device__ __forceinline__ u8* scratch() { return dynamic_shared() + RING_BYTES; }

  // Waits for the next stage at a barrier of the block, and refills the one before it.
  __device__ __forceinline__ const u8* next() {
    if constexpr (HAS_ASYNC_COPY) copy_async_wait<STAGES - 2>();
    __syncthreads();
    load_stage();
    return dynamic_shared() + stage_;
  }

 private:
  static constexpr int WIDTH = common_divisor(INPUT::VECTOR, common_divisor(IN_CHANNELS, BLOCK_N));
  static constexpr int PIECES = BLOCK_N / WIDTH;   // Accesses to one pixel.
  static constexpr int SPREAD = THREADS / PIECES;  // Pixels that the block copies at once.
  static constexpr int PIXELS = Columns::inputs(BLOCK_OW);
  static_assert(THREADS % PIECES == 0);

  __device__ __forceinline__ void load_filter(int first_channel) const {
    constexpr int EACH = TAPS * GROUP_IN;
    const int present = smaller(BLOCK_N, OUT_CHANNELS - first_channel) * EACH;
    const auto source = [&](int i) {
      return conv_.weight() + (FILTER_VECTOR > 1 ? i64{first_channel} * EACH + i
                                                 : weight_offset(first_channel + i / EACH,
                                                                 tap_at(i % EACH / GROUP_IN), i % GROUP_IN));
    };
    copy_run_to_shared<FILTER_VECTOR, BLOCK_N * EACH, THREADS>(scratch(), present, source);
    if constexpr (HAS_ASYNC_COPY) copy_async_commit();
  }

  __device__ __forceinline__ void load_line(int line) const {
    const int d = line / Rows::FRESH * DILATION_D;
    const int h = line % Rows::FRESH * DILATION_H;
    const bool inside = has_channel_ && (RANK < 3 || static_cast<u32>(at_.d + d) < conv_.in_d()) &&
                        (RANK < 2 || static_cast<u32>(at_.h + h) < conv_.in_h());
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel += SPREAD) {
      if (pixel + SPREAD > PIXELS && column_ + pixel >= PIXELS) break;
      const int w = Columns::STEP == Columns::FRESH
                        ? Columns::distance(pixel)
                        : Columns::distance(column_ + pixel) - Columns::distance(column_);
      copy_to_shared<WIDTH>(to_ + stage_ + line * LINE_BYTES + pixel * PIXEL_BYTES,
                            from_ + conv_.input_offset({0, d, h, w}),
                            inside && static_cast<u32>(at_.w) + w < conv_.in_w());
    }
  }

  __device__ __forceinline__ void load_stage() {
    if (steps_left_ > 0) {
#pragma unroll
      for (int line = 0; line < LINES; ++line) load_line(line);
      constexpr Pixel BY{0, 0, STEP_H * STRIDE_H, STEP_W * STRIDE_W};
      from_ += conv_.input_offset(BY);
      at_.h += BY.h;
      at_.w += BY.w;
      --steps_left_;
    }
    if constexpr (HAS_ASYNC_COPY) copy_async_commit();
    stage_ = stage_ == RING_BYTES - STAGE_BYTES ? 0 : stage_ + STAGE_BYTES;
  }

  const Conv& conv_;
  int column_;  // This thread's first, in a line.
  int steps_left_;
  bool has_channel_;
  Pixel at_;
  const T* from_;
  u8* to_;
  u32 stage_ = 0;  // In bytes: the one to fill next, which until then is the one to read.
};
