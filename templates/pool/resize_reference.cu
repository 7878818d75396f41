// Linear interpolation by its definition, in f64. It takes no constants; it is a loop of all the grid's
// threads over the output's elements.
#include "pool/reference.cuh"

__device__ inline Expected interpolated(const ConvParams& p, const ConvReference& r, const ResizeMaps& maps,
                                        const OutputElement& element) {
  i64 below[3];
  f64 fraction[3];
  for (int axis = 0; axis < 3; ++axis) {
    const i64 scaled = larger<i64>(element.at[axis] * maps.step[axis] + maps.offset[axis], 0);
    below[axis] = smaller<i64>(scaled / maps.divisor[axis], p.in[axis] - 1);
    fraction[axis] = below[axis] == p.in[axis] - 1 ? 0
                                                   : static_cast<f64>(scaled % maps.divisor[axis]) /
                                                         static_cast<f64>(maps.divisor[axis]);
  }

  const auto dtype = static_cast<DType>(r.dtype);
  f64 sum = 0;
  f64 largest = 0;
#pragma unroll 1
  for (int corner = 0; corner < 8; ++corner) {
    i64 offset = element.input_plane;
    f64 weight = 1;
    bool exists = true;
    for (int axis = 0; axis < 3; ++axis) {
      const int above = corner >> axis & 1;
      exists = exists && (above == 0 || maps.divisor[axis] > 1);
      offset += smaller<i64>(below[axis] + above, p.in[axis] - 1) * p.input_strides[1 + axis];
      weight *= above != 0 ? fraction[axis] : 1 - fraction[axis];
    }
    if (!exists) continue;
    const f64 value = read_value(p.input, dtype, offset);
    // A kernel may multiply such a neighbour by its weight of 0, or leave it out.
    if (weight == 0 && value - value != 0) return {value, ANY_RESULT};
    sum += weight * value;
    largest = larger(largest, fabs(value));
  }
  // Each axis rounds a weight twice, its complement, two products and their sum.
  return rounded_once(dtype, sum, 18 * unit_roundoff(dtype == DType::f64 ? dtype : DType::f32) * largest);
}

extern "C" __global__ void resize_reference(const __grid_constant__ ConvParams p,
                                            const __grid_constant__ ConvReference r,
                                            const __grid_constant__ ResizeMaps maps) {
  for (i64 index = grid_thread(); index < output_elements(p, r); index += grid_threads())
    static_cast<Expected*>(p.output)[index] = interpolated(p, r, maps, output_element(p, r, index));
}
