// Layout correction: copies the input, the weights or both to dense channels-last buffers in which each pixel
// is a whole number of 16-byte vectors, with zeros after the last channel.
//
// A thread copies one vector of THREAD_PIXELS pixels, and INPUT_ACROSS or WEIGHT_ACROSS neighbouring threads
// take neighbouring vectors; 0 stands for an operand that is not copied. INPUT_RUN neighbouring pixels of a
// channel are one aligned load. The first `input_blocks` blocks copy the input. With FOLD_WIDTH, a pixel of
// its copy holds the KW input pixels that one output column reads.
//
// Constants: those above, THREADS, and those of conv/geometry.cuh, which describe the sources.
#include <conv/vocabulary.cuh>

#include "conv/geometry.cuh"
#include "ptx/block.cuh"
#include "ptx/opaque.cuh"

constexpr int WIDTH = 16 / sizeof(T);

// N neighbouring elements, as the words that one access moves.
template <int N>
using Packed = Choose<N * sizeof(T) == 2, Vector<u16, 1>, Vector<u32, larger<int>(N * sizeof(T) / 4, 1)>>;

// Puts element `from` of a load in place `to` of a vector that has zeros there.
template <class Loaded>
__device__ __forceinline__ void insert(Vector<u32, 4>& vector, int to, const Loaded& loaded, int from) {
  if constexpr (sizeof(T) == 2) {
    vector.at[to / 2] |= (u32{loaded.at[from / 2]} >> from % 2 * 16 & 0xffff) << to % 2 * 16;
  } else {
    constexpr int WORDS = sizeof(T) / 4;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) vector.at[to * WORDS + i] = loaded.at[from * WORDS + i];
  }
}

// A `Source` has `pixels()`, and `at(pixel, channel)`, which `holds(i)` the channel i further on at
// `address(i)`. One load is RUN pixels or DEPTH channels.
template <int ACROSS, class Source>
__device__ __forceinline__ void copy_block(u32 block, const Source& source, T* to) {
  constexpr int VECTORS = ceil_div(Source::CHANNELS, WIDTH);
  constexpr int COLUMNS = ceil_div(VECTORS, ACROSS);
  constexpr int ALONG = THREADS / ACROSS;
  constexpr int RUN = Source::RUN;
  constexpr int DEPTH = Source::DEPTH;
  using Loaded = Packed<RUN * DEPTH>;
  static_assert(THREAD_PIXELS % RUN == 0 && (RUN == 1 || DEPTH == 1));

  const u32 vector = block % COLUMNS * ACROSS + threadIdx.x % ACROSS;
  const u64 first = u64{block / COLUMNS} * (ALONG * THREAD_PIXELS) + threadIdx.x / ACROSS * RUN;
  const u64 pixels = source.pixels();
  if (threadIdx.x >= ALONG * ACROSS || vector >= VECTORS || first >= pixels) return;
  const auto pixel_of = [&](int i) { return first + (i / RUN * ALONG * RUN + i % RUN); };

  // Past the end a thread reads its first pixel again, so that no branch keeps its loads apart.
  Loaded loads[THREAD_PIXELS / RUN][WIDTH / DEPTH];
#pragma unroll
  for (int i = 0; i < THREAD_PIXELS; i += RUN) {
    const auto place = source.at(pixel_of(i) < pixels ? pixel_of(i) : first, vector * WIDTH);
#pragma unroll
    for (int j = 0; j < WIDTH; j += DEPTH) {
      const bool is_channel = j <= (Source::CHANNELS - 1) % WIDTH || vector < VECTORS - 1;
      loads[i / RUN][j / DEPTH] = Loaded{};
      if (is_channel && place.holds(j))
        loads[i / RUN][j / DEPTH] = *reinterpret_cast<const Loaded*>(place.address(j));
    }
  }
#pragma unroll
  for (int i = 0; i < THREAD_PIXELS; ++i) {
    Vector<u32, 4> words{};
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) insert(words, j, loads[i / RUN][j / DEPTH], i % RUN + j % DEPTH);
    if (pixel_of(i) < pixels)
      *opaque_global(reinterpret_cast<Vector<u32, 4>*>(to) + pixel_of(i) * VECTORS + vector) = words;
  }
}

// Division in 64 bits is several times slower.
__device__ __forceinline__ Pixel pixel_at(u64 index, u32 depth, u32 height, u32 width) {
  return index >> 32 == 0 ? pixel_in<u32>(index, depth, height, width)
                          : pixel_in<u64>(index, depth, height, width);
}

struct Channels {
  const T* start;
  i64 stride;

  __device__ bool holds(int) const { return true; }
  __device__ const T* address(int i) const { return start + i * stride; }
};

struct InputSource {
  static constexpr int CHANNELS = IN_CHANNELS;
  static constexpr int RUN = INPUT_RUN;
  static constexpr int DEPTH = RUN > 1 ? 1 : smaller(INPUT::VECTOR, CHANNELS & -CHANNELS);
  const Conv& conv;

  __device__ u64 pixels() const { return conv.params.batch * conv.in_d() * conv.in_h() * conv.in_w(); }
  __device__ Channels at(u64 pixel, u32 channel) const {
    const i64 offset = INPUT::PIXEL > 0
                           ? static_cast<i64>(pixel) * INPUT::PIXEL
                           : conv.input_offset(pixel_at(pixel, conv.in_d(), conv.in_h(), conv.in_w()));
    return {conv.input() + offset + channel * conv.input_channel_stride(), conv.input_channel_stride()};
  }
};

// For fixed extents.
struct FoldedSource {
  static constexpr int CHANNELS = KW * IN_CHANNELS;
  static constexpr int RUN = 1;
  static constexpr int DEPTH = InputSource::DEPTH;
  const Conv& conv;

  struct Window {
    const T* start;
    int column;
    u32 channel;

    __device__ int shift(int i) const { return (channel + i) / IN_CHANNELS * DILATION_W; }
    __device__ bool holds(int i) const {
      return static_cast<u32>(column + shift(i)) < static_cast<u32>(IN_W);
    }
    __device__ const T* address(int i) const {
      if constexpr (DILATION_W * INPUT::W == IN_CHANNELS * INPUT::C)
        return start + channel * INPUT::C + i * INPUT::C;
      return start + (shift(i) * INPUT::W + (channel + i) % IN_CHANNELS * INPUT::C);
    }
  };

  __device__ u64 pixels() const { return conv.params.batch * IN_D * IN_H * OUT_W; }
  __device__ Window at(u64 pixel, u32 channel) const {
    Pixel first = pixel_at(pixel, IN_D, IN_H, OUT_W);
    first.w = first.w * STRIDE_W - PAD_W;
    return {conv.input() + conv.input_offset(first), first.w, channel};
  }
};

struct WeightSource {
  static constexpr int CHANNELS = GROUP_IN;
  static constexpr int RUN = 1;
  static constexpr int DEPTH = smaller(WEIGHT::VECTOR, CHANNELS & -CHANNELS);
  const Conv& conv;

  __device__ u64 pixels() const { return u64{OUT_CHANNELS} * TAPS; }
  __device__ Channels at(u64 pixel, u32 channel) const {
    const Pixel tap = u64{OUT_CHANNELS} * TAPS >> 32 == 0 ? pixel_in<u32>(pixel, KD, KH, KW)
                                                          : pixel_in<u64>(pixel, KD, KH, KW);
    return {conv.weight() + weight_offset(tap.n, {tap.d, tap.h, tap.w}, channel), WEIGHT::C};
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_repack(const __grid_constant__ ConvParams params, T* packed_input, T* packed_weight,
                u32 input_blocks) {
  const Conv conv{params};
  wait_for_prior_kernel();
  release_next_kernel();
  if (blockIdx.x < input_blocks) {
    using Source = Choose<FOLD_WIDTH, FoldedSource, InputSource>;
    if (INPUT_ACROSS > 0) copy_block<larger(INPUT_ACROSS, 1)>(blockIdx.x, Source{conv}, packed_input);
  } else if (WEIGHT_ACROSS > 0) {
    copy_block<larger(WEIGHT_ACROSS, 1)>(blockIdx.x - input_blocks, WeightSource{conv}, packed_weight);
  }
}
