// Max and average pooling by their definitions. It takes no constants; it is a loop of all the grid's threads
// over the output's elements.
#include "pool/reference.cuh"

#include "check/products.cuh"

__device__ inline Expected pooled(const ConvParams& p, const ConvReference& r, const PoolReference& pool,
                                  const OutputElement& element) {
  i64 start[3], taps[3];
  for (int axis = 0; axis < 3; ++axis) {
    const i64 i = element.at[axis];
    start[axis] = pool.is_adaptive ? i * p.in[axis] / p.out[axis] : i * r.stride[axis] - r.padding[axis];
    taps[axis] =
        pool.is_adaptive ? ceil_div((i + 1) * p.in[axis], p.out[axis]) - start[axis] : r.kernel[axis];
  }

  const auto dtype = static_cast<DType>(r.dtype);
  f64 best = __uint_as_float(0xff800000u);
  Products sum;
  f64 divisor = 0;
#pragma unroll 1
  for (i64 tap = 0; tap < taps[0] * taps[1] * taps[2]; ++tap) {
    const i64 position[3] = {tap / taps[2] / taps[1], tap / taps[2] % taps[1], tap % taps[2]};
    i64 offset = element.input_plane;
    bool in_input = true;
    bool in_padded = true;
    for (int axis = 0; axis < 3; ++axis) {
      const i64 source = start[axis] + position[axis] * r.dilation[axis];
      in_input = in_input && source >= 0 && source < p.in[axis];
      in_padded = in_padded && source < i64{p.in[axis]} + pool.padding_end[axis];
      offset += source * p.input_strides[1 + axis];
    }
    divisor += (pool.counts_padding ? in_padded : in_input) ? 1 : 0;
    if (!in_input) continue;
    const f64 value = read_value(p.input, dtype, offset);
    if (value > best || value != value) best = value;
    sum.add(value);
  }
  if (pool.is_max) return {best, 0};
  const Bounded total = sum.bounded(unit_roundoff(dtype == DType::f64 ? dtype : DType::f32), false);
  return rounded_once(dtype, total.value / divisor, total.error / divisor);
}

extern "C" __global__ void pool_reference(const __grid_constant__ ConvParams p,
                                          const __grid_constant__ ConvReference r,
                                          const __grid_constant__ PoolReference pool) {
  for (i64 index = grid_thread(); index < output_elements(p, r); index += grid_threads())
    static_cast<Expected*>(p.output)[index] = pooled(p, r, pool, output_element(p, r, index));
}
