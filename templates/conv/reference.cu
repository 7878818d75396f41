// The convolution by its definition, in f64, with a bound on what a right kernel may differ by. One thread
// makes one output at a time. The only constants are EXPRESSIONS, the code of the epilogue's `expr` steps in
// order, and EXPRESSION_TYPE, the type of their `x`.
#include <common/steps.cuh>

#include "check/products.cuh"
#include "conv/params.cuh"
#include "conv/reference_params.cuh"

enum class Kind {
  bias,
  scale_shift,
  residual,
  relu,
  relu6,
  leaky_relu,
  silu,
  gelu,
  gelu_tanh,
  sigmoid,
  hardswish,
  expr
};

// In the accumulator's type, the only one that the user's code is meant for.
template <class A, class... Codes>
__device__ f64 evaluate(step::List<Codes...>, [[maybe_unused]] int wanted, f64 x) {
  [[maybe_unused]] int index = 0;
  ((x = index++ == wanted ? Codes::apply(static_cast<A>(x)) : x), ...);
  return x;
}

__device__ __noinline__ f64 activate(Kind kind, f64 slope, int expression, f64 x) {
  const f64 pi = 3.141592653589793;
  switch (kind) {
  case Kind::relu: return x < 0 ? 0 : x;
  case Kind::relu6: return x < 0 ? 0 : x > 6 ? 6 : x;
  case Kind::leaky_relu: return x < 0 ? slope * x : x;
  case Kind::silu: return x / (1 + exp(-x));
  case Kind::gelu: return x / 2 * (1 + erf(x / sqrt(2.0)));
  case Kind::gelu_tanh: return x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
  case Kind::sigmoid: return 1 / (1 + exp(-x));
  case Kind::hardswish: return x * (x < -3 ? 0 : x > 3 ? 6 : x + 3) / 6;
  default: return evaluate<EXPRESSION_TYPE>(EXPRESSIONS{}, expression, x);
  }
}

// Whether a function has a pole, or its domain an end, between two points around a third.
__device__ bool is_singular(f64 below, f64 value, f64 above) {
  const bool is_nan = value != value;
  if ((below != below) != is_nan || (above != above) != is_nan) return true;
  return below * above < 0 && (value - below) * (above - value) < 0;
}

__device__ Bounded sum_products(const ConvParams& p, const ConvReference& r, i64 n, const i64 (&at)[3], i64 k,
                                f64 roundoff) {
  const auto dtype = static_cast<DType>(r.dtype);
  const int group_in = r.in_channels / r.groups;
  const i64 first_channel = k / (r.out_channels / r.groups) * group_in;
  Products products;
  for (int tap = 0; tap < r.kernel[0] * r.kernel[1] * r.kernel[2]; ++tap) {
    const i64 position[3] = {tap / r.kernel[2] / r.kernel[1], tap / r.kernel[2] % r.kernel[1],
                             tap % r.kernel[2]};
    i64 x = n * p.input_strides[0] + first_channel * p.input_strides[4];
    i64 w = k * r.weight_strides[0];
    bool inside = true;
    for (int axis = 0; axis < 3; ++axis) {
      const i64 source = at[axis] * r.stride[axis] + position[axis] * r.dilation[axis] - r.padding[axis];
      inside = inside && source >= 0 && source < p.in[axis];
      x += source * p.input_strides[1 + axis];
      w += position[axis] * r.weight_strides[1 + axis];
    }
#pragma unroll 1
    for (int c = 0; inside && c < group_in; ++c) {
      products.add(read_value(p.input, dtype, x + c * p.input_strides[4]) *
                   read_value(p.weight, dtype, w + c * r.weight_strides[4]));
    }
  }
  return products.bounded(roundoff, r.tf32);
}

extern "C" __global__ void conv_reference(const __grid_constant__ ConvParams p,
                                          const __grid_constant__ ConvReference r) {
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

    Bounded y = sum_products(p, r, n, at, k, roundoff);
    bool is_open = false;
    for (int step = 0, expression = 0; step < r.steps; ++step) {
      const auto kind = static_cast<Kind>(r.step_kind[step]);
      f64 before = y.value;
      if (kind == Kind::bias) {
        y.value += read_value(p.bias, dtype, k * r.bias_stride);
      } else if (kind == Kind::scale_shift) {
        const f64 scale = read_value(p.scale, accumulator, k * r.scale_stride);
        before *= scale;
        y = {before + read_value(p.shift, accumulator, k * r.shift_stride), y.error * fabs(scale)};
      } else if (kind == Kind::residual) {
        const i64* s = p.residual_strides;
        y.value +=
            read_value(p.residual, dtype, n * s[0] + at[0] * s[1] + at[1] * s[2] + at[2] * s[3] + k * s[4]);
      } else {
        const auto f = [&](f64 x) { return activate(kind, r.step_slope[step], expression, x); };
        const f64 value = f(before);
        // Both ends, and the bend between them where the function turns.
        const f64 above = f(before + y.error);
        const f64 below = f(before - y.error);
        y = {value, larger(fabs(above - value), fabs(below - value)) + y.error * y.error};
        // A zero is what a relu leaves, and no kernel's is below it.
        is_open |= kind == Kind::expr && is_singular(before == 0 ? value : below, value, above);
        expression += kind == Kind::expr;
      }
      y.error += 8 * roundoff * (fabs(before) + fabs(y.value));
    }
    const i64 place =
        r.channels_first ? (n * r.out_channels + k) * area + pixel : (n * area + pixel) * r.out_channels + k;
    static_cast<Expected*>(p.output)[place] =
        is_open ? Expected{y.value, ANY_RESULT} : rounded_once(dtype, y.value, y.error);
  }
}
