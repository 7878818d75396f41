// Moves values between the steps of a network's reference, and to and from the host. It takes no constants.
#include "check/elements.cuh"
#include "check/mix.cuh"

extern "C" __global__ void convert_tensor(const __grid_constant__ TensorView to,
                                          const __grid_constant__ TensorView from) {
  for (i64 index = grid_thread(); index < to.count; index += grid_threads()) {
    const f64 value = read_value(from.data, static_cast<DType>(from.dtype), offset_of(from, index));
    write_value(to.data, static_cast<DType>(to.dtype), offset_of(to, index), value);
  }
}

__device__ inline f64 unit_draw(u64 seed) { return static_cast<f64>(mix(seed) >> 11) * 0x1p-53; }

// Rounds as `dtype` does, but with no overflow, and on a grid that `stretch` moves. Equal values get equal
// errors, as they do in a kernel, so those errors do not average out in a pool.
__device__ inline f64 rounded_like(DType dtype, f64 value, f64 stretch) {
  const f64 stretched = value * stretch;
  const f64 power_of_two = __longlong_as_double(__double_as_longlong(stretched) & 0x7ff0000000000000ll);
  const f64 spacing =
      larger(2 * unit_roundoff(dtype) * power_of_two, dtype == DType::f16 ? 0x1p-24 : 0x1p-149);
  return floor(stretched / spacing + 0.5) * spacing / stretch;
}

extern "C" __global__ void store_expected(const __grid_constant__ TensorView to, const Expected* expected,
                                          RoundingNoise noise) {
  const f64 stretch = 1 + unit_draw(noise.seed);
  for (i64 index = grid_thread(); index < to.count; index += grid_threads()) {
    f64 value = expected[index].value;
    const f64 slack = expected[index].slack;
    // Zeros, such as a relu's, and infinities are exact.
    if (noise.seed != 0 && value != 0 && value - value == 0 && slack > 0 && slack < ANY_RESULT) {
      value += slack * (2 * unit_draw(mix(noise.seed) + index) - 1);
      value = rounded_like(static_cast<DType>(noise.dtype), value, stretch);
    }
    write_value(to.data, static_cast<DType>(to.dtype), offset_of(to, index), value);
  }
}
