// The host's version of templates/ptx/scalar.cuh.
#pragma once

#include "common/types.cuh"

inline f32 f16_to_f32(u16 bits) { return kstamp::emulator::f16_values[bits]; }

inline void bf16_pair_to_f32(u32 pair, f32& low, f32& high) {
  low = __uint_as_float(pair << 16);
  high = __uint_as_float(pair & 0xffff0000);
}

inline u32 f32_pair_to_f16(f32 low, f32 high) {
  return kstamp::emulator::round_to_f16(low) | u32{kstamp::emulator::round_to_f16(high)} << 16;
}

inline u32 f32_pair_to_bf16(f32 low, f32 high) {
  const auto nearest = [](f32 value) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
  };
  return nearest(low) | nearest(high) << 16;
}

template <class T>
inline u32 multiply_pairs(u32 a, u32 b) {
  if constexpr (is_same<T, f16>) {
    return f32_pair_to_f16(f16_to_f32(a) * f16_to_f32(b), f16_to_f32(a >> 16) * f16_to_f32(b >> 16));
  } else {
    return f32_pair_to_bf16(__uint_as_float(a << 16) * __uint_as_float(b << 16),
                            __uint_as_float(a & 0xffff0000) * __uint_as_float(b & 0xffff0000));
  }
}

inline u32 round_to_tf32(f32 value) {
  return (value != value ? 0x7fffffffu : __float_as_uint(value) + 0x1000u) & ~0x1fffu;
}

namespace kstamp::emulator {

inline f32 flushed(f32 x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }

}  // namespace kstamp::emulator

inline f32 approximate_exp2(f32 x) { return kstamp::emulator::flushed(exp2f(x)); }
inline f32 approximate_reciprocal(f32 x) {
  return kstamp::emulator::flushed(1 / kstamp::emulator::flushed(x));
}
inline f32 at_least(f32 x, f32 bound) { return x < bound ? bound : x; }
