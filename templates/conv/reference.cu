// The convolution or the transposed one by its definition, in f64, with a bound on what a right kernel may
// differ by. One thread makes one output at a time.
//
// Constants: those of expression/reference.cuh; HAS_PROLOGUE, and its PROLOGUE_EXPRESSIONS; HAS_MEAN.
#include <expression/user_codes.cuh>

#include "conv/reference.cuh"
#include "expression/reference.cuh"

struct Definition {
  const ConvParams& p;
  const ConvReference& r;
  const ReferenceEpilogue& epilogue;
  const ReferenceEpilogue& prologue;
  const OperandWord* prologue_words;
  bool transposed;
  DType dtype = static_cast<DType>(r.dtype);
  f64 roundoff = unit_roundoff(dtype == DType::f64 ? DType::f64 : DType::f32);

  __device__ Bounded sum_products(i64 n, const i64 (&at)[3], i64 k) const {
    const int group_in = r.in_channels / r.groups;
    const int group_out = r.out_channels / r.groups;
    const i64 first_channel = k / group_out * group_in;
    // A transposed convolution's weight has the input channels outermost.
    const i64 filter = transposed ? first_channel * r.weight_strides[0] + k % group_out * r.weight_strides[4]
                                  : k * r.weight_strides[0];
    const i64 weight_step = r.weight_strides[transposed ? 0 : 4];
    Products products;
    Products input_errors;
    for (int tap = 0; tap < r.kernel[0] * r.kernel[1] * r.kernel[2]; ++tap) {
      const i64 position[3] = {tap / r.kernel[2] / r.kernel[1], tap / r.kernel[2] % r.kernel[1],
                               tap % r.kernel[2]};
      i64 x = n * p.input_strides[0] + first_channel * p.input_strides[4];
      i64 w = filter;
      bool inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        const i64 shift = position[axis] * r.dilation[axis] - r.padding[axis];
        const i64 source =
            transposed ? (at[axis] - shift) / r.stride[axis] : at[axis] * r.stride[axis] + shift;
        inside = inside && source >= 0 && source < p.in[axis] &&
                 (!transposed || source * r.stride[axis] + shift == at[axis]);
        x += inside ? source * p.input_strides[1 + axis] : 0;
        w += position[axis] * r.weight_strides[1 + axis];
      }
#pragma unroll 1
      for (int c = 0; inside && c < group_in; ++c) {
        Expected input{read_value(p.input, dtype, x + c * p.input_strides[4]), 0};
        const f64 weight = read_value(p.weight, dtype, w + c * weight_step);
        if constexpr (HAS_PROLOGUE) {
          input = expected_result<PROLOGUE_EXPRESSIONS>(
              prologue, prologue_words, {n, 0, 0, 0, first_channel + c}, {input.value, 0}, roundoff, dtype);
          input_errors.add(input.slack * weight);
        }
        products.add(input.value * weight);
      }
    }
    Bounded sum = products.bounded(roundoff, r.tf32);
    sum.error += smaller(input_errors.magnitude, 4 * sqrt(input_errors.squares));
    return sum;
  }

  __device__ Expected result(i64 n, i64 pixel, i64 k) const {
    const i64 at[3] = {pixel / p.out[2] / p.out[1], pixel / p.out[2] % p.out[1], pixel % p.out[2]};
    return expected_result(epilogue, p.operands, {n, at[0], at[1], at[2], k}, sum_products(n, at, k),
                           roundoff, static_cast<DType>(r.output_dtype));
  }

  // A kernel may add its results before or after it rounds them.
  __device__ Expected mean(i64 n, i64 area, i64 k, DType mean_dtype) const {
    Products results;
    f64 slack = 0;
#pragma unroll 1
    for (i64 pixel = 0; pixel < area; ++pixel) {
      const Expected own = result(n, pixel, k);
      results.add(own.value);
      slack += own.slack;
    }
    const Bounded sum = results.bounded(roundoff, false);
    return slack >= ANY_RESULT ? Expected{0, ANY_RESULT}
                               : rounded_once(mean_dtype, sum.value / area, (sum.error + slack) / area);
  }
};

extern "C" __global__ void conv_reference(const __grid_constant__ ConvParams p,
                                          const __grid_constant__ ConvReference r,
                                          const __grid_constant__ ReferenceEpilogue epilogue, int transposed,
                                          const __grid_constant__ ReferenceEpilogue prologue,
                                          const __grid_constant__ ConvParams copy, Expected* means,
                                          int mean_dtype) {
  const Definition definition{p, r, epilogue, prologue, copy.operands, transposed != 0};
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
    const i64 place =
        r.channels_first ? (n * r.out_channels + k) * area + pixel : (n * area + pixel) * r.out_channels + k;
    static_cast<Expected*>(p.output)[place] = definition.result(n, pixel, k);
  }
  if constexpr (HAS_MEAN) {
    for (i64 index = grid_thread(); index < p.batch * r.out_channels; index += grid_threads())
      means[index] = definition.mean(index / r.out_channels, area, index % r.out_channels,
                                     static_cast<DType>(mean_dtype));
  }
}
