// Max pooling by its definition. It takes no constants; it is a loop of all the grid's threads over the
// output's elements.
#include "check/values.cuh"
#include "conv/reference.cuh"

extern "C" __global__ void max_pool_reference(const __grid_constant__ ConvParams p,
                                              const __grid_constant__ ConvReference r) {
  const i64 area = i64{p.out[0]} * p.out[1] * p.out[2];
  for (i64 index = grid_thread(); index < p.batch * area * r.out_channels; index += grid_threads()) {
    const i64 n = index / (area * r.out_channels);
    const i64 channel = r.channels_first ? index / area % r.out_channels : index % r.out_channels;
    const i64 pixel = r.channels_first ? index % area : index / r.out_channels % area;
    const i64 at[3] = {pixel / p.out[2] / p.out[1], pixel / p.out[2] % p.out[1], pixel % p.out[2]};

    f64 best = __uint_as_float(0xff800000u);
#pragma unroll 1
    for (int tap = 0; tap < r.kernel[0] * r.kernel[1] * r.kernel[2]; ++tap) {
      const i64 position[3] = {tap / r.kernel[2] / r.kernel[1], tap / r.kernel[2] % r.kernel[1],
                               tap % r.kernel[2]};
      i64 offset = n * p.input_strides[0] + channel * p.input_strides[4];
      bool inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        const i64 source = at[axis] * r.stride[axis] + position[axis] * r.dilation[axis] - r.padding[axis];
        inside = inside && source >= 0 && source < p.in[axis];
        offset += source * p.input_strides[1 + axis];
      }
      if (!inside) continue;
      const f64 value = read_value(p.input, static_cast<DType>(r.dtype), offset);
      if (value > best || value != value) best = value;
    }
    static_cast<Expected*>(p.output)[index] = {best, 0};
  }
}
