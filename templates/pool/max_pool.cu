// Max pooling with no indices. NaN wins, and a window that holds only padding gives minus infinity.
//
// Constants: those of conv/geometry.cuh; THREADS; VECTOR, the neighbouring channels that one thread pools;
// CHANNELS_INNERMOST, whether neighbouring threads take neighbouring channels or neighbouring columns.
#include <conv/vocabulary.cuh>

#include "common/numeric.cuh"
#include "conv/geometry.cuh"
#include "ptx/block.cuh"

constexpr int VECTORS = OUT_CHANNELS / VECTOR;

// The outputs of one thread: VECTOR channels of one pixel.
struct Outputs {
  Pixel pixel;
  int channel;
};

template <class Index>
__device__ __forceinline__ Outputs outputs_of(const Conv& conv, Index thread) {
  if constexpr (CHANNELS_INNERMOST) {
    return {conv.pixel<Index>(thread / VECTORS), static_cast<int>(thread % VECTORS) * VECTOR};
  } else {
    const Index plane_size = static_cast<Index>(conv.out_d()) * conv.out_h() * conv.out_w();
    const Index plane = thread / plane_size;
    Pixel pixel = conv.pixel<Index>(thread - plane * plane_size);
    pixel.n = static_cast<int>(plane / VECTORS);
    return {pixel, static_cast<int>(plane % VECTORS) * VECTOR};
  }
}

// VECTOR elements as they are loaded. 16-bit ones stay in pairs, which halves their registers.
constexpr bool PAIRED = sizeof(T) == 2 && VECTOR > 1;
using Elements = Choose<PAIRED, Vector<u32, (VECTOR + 1) / 2>, Vector<T, VECTOR>>;

template <class Word, int N>
__device__ __forceinline__ Acc element_of(const Vector<Word, N>& words, int i) {
  if constexpr (is_same<Word, u32>) {
    return widen_pair<Choose<is_same<Word, u32>, T, Word>>(words.at[i / 2]).at[i % 2];
  } else {
    return widen(words.at[i]);
  }
}

__device__ __forceinline__ Acc minus_infinity() { return __uint_as_float(0xff800000u); }

template <class Word, int N>
__device__ __forceinline__ void fill_with_padding(Vector<Word, N>& words) {
#pragma unroll
  for (Word& word : words.at) {
    if constexpr (is_same<Word, u32>) {
      word = is_same<T, f16> ? 0xfc00fc00u : 0xff80ff80u;
    } else {
      word = narrow<Word>(minus_infinity());
    }
  }
}

__device__ __forceinline__ f32 larger_number(f32 a, f32 b) { return fmaxf(a, b); }
__device__ __forceinline__ f64 larger_number(f64 a, f64 b) { return fmax(a, b); }

extern "C" __global__ void __launch_bounds__(THREADS) max_pool(const __grid_constant__ ConvParams params) {
  const Conv conv{params};
  const u64 count = conv.pixels() * VECTORS;
  const u64 thread = u64{blockIdx.x} * THREADS + threadIdx.x;
  // A 32-bit division is several times as fast.
  const auto [pixel, channel] =
      count <= ~0u ? outputs_of(conv, static_cast<u32>(thread)) : outputs_of(conv, thread);
  const Pixel corner = source_of(pixel);
  const T* window = conv.input() + channel * conv.input_channel_stride() + conv.input_offset(corner);

  wait_for_prior_kernel();
  release_next_kernel();
  if (thread >= count) return;

  Vector<Acc, VECTOR> maxima;
  bool has_nan[VECTOR];
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) {
    maxima.at[i] = minus_infinity();
    has_nan[i] = false;
  }

#pragma unroll 9
  for (int index = 0; index < TAPS; ++index) {
    const Tap tap = tap_at(index);
    const Pixel step{0, tap.d * DILATION_D, tap.h * DILATION_H, tap.w * DILATION_W};
    // Only the load is conditional, so that all of a window's loads are in flight together.
    Elements loaded;
    fill_with_padding(loaded);
    if (conv.in_input(source_of(pixel, tap)))
      loaded = *reinterpret_cast<const Elements*>(window + conv.input_offset(step));
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      const Acc value = element_of(loaded, i);
      maxima.at[i] = larger_number(maxima.at[i], value);
      has_nan[i] |= value != value;
    }
  }

#pragma unroll
  for (int i = 0; i < VECTOR; ++i) maxima.at[i] = has_nan[i] ? __uint_as_float(0x7fffffffu) : maxima.at[i];
  store_narrowed<VECTOR>(conv.output() + channel * conv.output_channel_stride() + conv.offsets(pixel).output,
                         maxima);
}
