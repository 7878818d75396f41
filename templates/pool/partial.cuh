// The maximum or the sum of part of a window, for each of a thread's channels.
//
// Constants: those of pool/outputs.cuh; IS_MAX.
#pragma once

#include "pool/outputs.cuh"
#include "ptx/maximum.cuh"

constexpr bool HAS_MAXIMUM = __CUDA_ARCH__ >= 800;

// What padding counts as: minus infinity, or 0.
template <class Element>
__device__ __forceinline__ Element neutral() {
  if constexpr (sizeof(Element) == 2) {
    return {!IS_MAX ? u16{0} : is_same<Element, f16> ? u16{0xfc00} : u16{0xff80}};
  } else {
    return __uint_as_float(IS_MAX ? 0xff800000u : 0u);
  }
}

// In the accumulator's type.
template <class Element>
struct WidePartial {
  Accumulator<Element> values[CHANNELS];

  static __device__ __forceinline__ WidePartial of(const Fragment<Element, CHANNELS, INPUT_WIDTH>& loaded) {
    WidePartial partial;
#pragma unroll
    for (int i = 0; i < CHANNELS; ++i) partial.values[i] = widen(loaded.get(i));
    return partial;
  }

  __device__ __forceinline__ void add(const WidePartial& other) {
#pragma unroll
    for (int i = 0; i < CHANNELS; ++i) {
      if constexpr (!IS_MAX) {
        values[i] += other.values[i];
      } else if constexpr (HAS_MAXIMUM && sizeof(Element) < 8) {
        values[i] = maximum(values[i], other.values[i]);
      } else {
        values[i] = values[i] > other.values[i] || values[i] != values[i] ? values[i] : other.values[i];
      }
    }
  }

  __device__ __forceinline__ OutputChannels result(Acc scale) const {
    Acc results[CHANNELS];
#pragma unroll
    for (int i = 0; i < CHANNELS; ++i) results[i] = IS_MAX ? values[i] : values[i] * scale;
    return OutputChannels::narrowed(results);
  }
};

// Maxima of a 16-bit type, two to a register and an instruction.
template <class Element>
struct PairedPartial {
  static constexpr int PAIRS = ceil_div(CHANNELS, 2);

  u32 pairs[PAIRS];

  static __device__ __forceinline__ PairedPartial of(const Fragment<Element, CHANNELS, INPUT_WIDTH>& loaded) {
    PairedPartial partial;
#pragma unroll
    for (int i = 0; i < PAIRS; ++i) {
      if constexpr (INPUT_WIDTH > 1) {
        partial.pairs[i] = loaded.pieces[2 * i / INPUT_WIDTH].at[i % (INPUT_WIDTH / 2)];
      } else {
        partial.pairs[i] =
            loaded.get(2 * i).bits | (CHANNELS > 1 ? u32{loaded.get(2 * i + 1).bits} << 16 : 0);
      }
    }
    return partial;
  }

  __device__ __forceinline__ void add(const PairedPartial& other) {
#pragma unroll
    for (int i = 0; i < PAIRS; ++i) pairs[i] = maximum_of_pairs<Element>(pairs[i], other.pairs[i]);
  }

  __device__ __forceinline__ Fragment<Element, CHANNELS, OUTPUT_WIDTH> result(Acc /*scale*/) const {
    Fragment<Element, CHANNELS, OUTPUT_WIDTH> results{};
#pragma unroll
    for (int i = 0; i < CHANNELS; ++i) results.set(i, {static_cast<u16>(pairs[i / 2] >> i % 2 * 16)});
    return results;
  }
};

using Partial = Choose<IS_MAX && HAS_MAXIMUM && sizeof(T) == 2, PairedPartial<T>, WidePartial<T>>;

// COUNT channels of one input pixel, or padding. Only the load is conditional, so that many are in flight
// together.
template <int COUNT>
__device__ __forceinline__ Partial load_partial(const Conv& conv, const T* from, bool is_inside) {
  InputChannels loaded = InputChannels::filled(neutral<T>());
  if (is_inside) loaded.load(from, COUNT, conv.input_channel_stride());
  return Partial::of(loaded);
}

__device__ __forceinline__ Partial empty_partial() {
  return Partial::of(InputChannels::filled(neutral<T>()));
}
