// A convolution's weight gradient by its definition, in f64, with a bound on what a right kernel may differ
// by. The parameters are the forward problem's, with each gradient in the place of the tensor that it is for.
#include "check/products.cuh"
#include "conv/reference.cuh"

__device__ f64 accumulator_roundoff(DType dtype) {
  return unit_roundoff(dtype == DType::f64 ? DType::f64 : DType::f32);
}

// SHARERS threads, a power of two, make one element at a time, and take its rows of output pixels in turn.
extern "C" __global__ void conv_backward_weight_reference(const __grid_constant__ ConvParams p,
                                                          const __grid_constant__ ConvReference r) {
  constexpr int ELEMENTS = 32 / SHARERS;  // Weights that one warp works out.
  const auto dtype = static_cast<DType>(r.dtype);
  const int group_in = r.in_channels / r.groups;
  const int taps = r.kernel[0] * r.kernel[1] * r.kernel[2];
  const i64 count = i64{r.out_channels} * taps * group_in;
  for (i64 first = grid_thread() / 32 * ELEMENTS; first < count; first += grid_threads() / SHARERS) {
    const i64 index = smaller(first + threadIdx.x % ELEMENTS, count - 1);
    const i64 c = index % group_in;
    const i64 tap = index / group_in % taps;
    const i64 k = index / group_in / taps;
    const i64 channel = k / (r.out_channels / r.groups) * group_in + c;
    const i64 position[3] = {tap / r.kernel[2] / r.kernel[1], tap / r.kernel[2] % r.kernel[1],
                             tap % r.kernel[2]};
    const auto source = [&](int axis, i64 at) {
      return at * r.stride[axis] + position[axis] * r.dilation[axis] - r.padding[axis];
    };

    Products products;
    for (i64 row = threadIdx.x % 32 / ELEMENTS; row < p.batch * p.out[0] * p.out[1]; row += SHARERS) {
      const i64 n = row / p.out[1] / p.out[0];
      const i64 d = row / p.out[1] % p.out[0];
      const i64 h = row % p.out[1];
      if (source(0, d) < 0 || source(0, d) >= p.in[0] || source(1, h) < 0 || source(1, h) >= p.in[1])
        continue;
      const i64* xs = p.input_strides;
      const i64* ys = p.output_strides;
      const i64 x = n * xs[0] + source(0, d) * xs[1] + source(1, h) * xs[2] + channel * xs[4];
      const i64 y = n * ys[0] + d * ys[1] + h * ys[2] + k * ys[4];
#pragma unroll 1
      for (int w = 0; w < p.out[2]; ++w) {
        if (source(2, w) < 0 || source(2, w) >= p.in[2]) continue;
        products.add(read_value(p.input, dtype, x + source(2, w) * xs[3]) *
                     read_value(p.output, dtype, y + w * ys[3]));
      }
    }
    for (int lanes = ELEMENTS; lanes < 32; lanes *= 2) {
      const auto both = [&](f64 mine) { return mine + __shfl_xor_sync(0xffffffff, mine, lanes); };
      products = {both(products.sum), both(products.magnitude), both(products.squares), both(products.terms)};
    }
    if (first + threadIdx.x % 32 >= smaller(first + ELEMENTS, count)) continue;
    const Bounded w = products.bounded(accumulator_roundoff(dtype), r.tf32);
    const i64 place = r.channels_first ? (k * group_in + c) * taps + tap : index;
    static_cast<Expected*>(const_cast<void*>(p.weight))[place] = rounded_once(dtype, w.value, w.error);
  }
}
