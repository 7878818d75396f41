// The convolution or the transposed one by its definition, in f64, with a bound on what a right kernel may
// differ by. One thread makes one output at a time. The only constants are those of expression/reference.cuh.
#include <expression/user_codes.cuh>

#include "conv/reference.cuh"
#include "expression/reference.cuh"

__device__ Bounded sum_products(const ConvParams& p, const ConvReference& r, i64 n, const i64 (&at)[3], i64 k,
                                f64 roundoff, bool transposed) {
  const auto dtype = static_cast<DType>(r.dtype);
  const int group_in = r.in_channels / r.groups;
  const int group_out = r.out_channels / r.groups;
  const i64 first_channel = k / group_out * group_in;
  // A transposed convolution's weight has the input channels outermost.
  const i64 filter = transposed ? first_channel * r.weight_strides[0] + k % group_out * r.weight_strides[4]
                                : k * r.weight_strides[0];
  const i64 weight_step = r.weight_strides[transposed ? 0 : 4];
  Products products;
  for (int tap = 0; tap < r.kernel[0] * r.kernel[1] * r.kernel[2]; ++tap) {
    const i64 position[3] = {tap / r.kernel[2] / r.kernel[1], tap / r.kernel[2] % r.kernel[1],
                             tap % r.kernel[2]};
    i64 x = n * p.input_strides[0] + first_channel * p.input_strides[4];
    i64 w = filter;
    bool inside = true;
    for (int axis = 0; axis < 3; ++axis) {
      const i64 shift = position[axis] * r.dilation[axis] - r.padding[axis];
      const i64 source = transposed ? (at[axis] - shift) / r.stride[axis] : at[axis] * r.stride[axis] + shift;
      inside = inside && source >= 0 && source < p.in[axis] &&
               (!transposed || source * r.stride[axis] + shift == at[axis]);
      x += inside ? source * p.input_strides[1 + axis] : 0;
      w += position[axis] * r.weight_strides[1 + axis];
    }
#pragma unroll 1
    for (int c = 0; inside && c < group_in; ++c) {
      products.add(read_value(p.input, dtype, x + c * p.input_strides[4]) *
                   read_value(p.weight, dtype, w + c * weight_step));
    }
  }
  return products.bounded(roundoff, r.tf32);
}

extern "C" __global__ void conv_reference(const __grid_constant__ ConvParams p,
                                          const __grid_constant__ ConvReference r,
                                          const __grid_constant__ ReferenceEpilogue epilogue,
                                          int transposed) {
  const auto dtype = static_cast<DType>(r.dtype);
  const DType accumulator = dtype == DType::f64 ? DType::f64 : DType::f32;
  const f64 roundoff = unit_roundoff(accumulator);
  const i64 area = i64{p.out[0]} * p.out[1] * p.out[2];
  const i64 pixels = p.batch * area;
  for (i64 index = grid_thread(); index < pixels * r.out_channels; index += grid_threads()) {
    // Neighbouring threads take 8 pixels by 4 channels, so that they share most of what they read.
    const i64 band = index / (8 * r.out_channels) * 8;
    const i64 band_pixels = smaller<i64>(8, pixels - band);
    const i64 in_band = index - band * r.out_channels;
    const i64 k = in_band / band_pixels;
    const i64 n = (band + in_band % band_pixels) / area;
    const i64 pixel = (band + in_band % band_pixels) % area;
    const i64 at[3] = {pixel / p.out[2] / p.out[1], pixel / p.out[2] % p.out[1], pixel % p.out[2]};

    const Bounded sum = sum_products(p, r, n, at, k, roundoff, transposed != 0);
    const i64 place =
        r.channels_first ? (n * r.out_channels + k) * area + pixel : (n * area + pixel) * r.out_channels + k;
    static_cast<Expected*>(p.output)[place] = expected_result(
        epilogue, p.operands, {n, at[0], at[1], at[2], k}, sum, roundoff, static_cast<DType>(r.output_dtype));
  }
}
