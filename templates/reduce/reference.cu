// Reductions, softmax and norms by their definitions, in f64, with a bound on what a right kernel may differ
// by. A team of threads takes one statistic at a time. The only constants are those of
// expression/reference.cuh.
#include <expression/user_codes.cuh>

#include "expression/reference.cuh"
#include "ptx/block.cuh"
#include "reduce/params.cuh"

constexpr int RANK = ReduceReference::max_rank;
constexpr f64 ROUNDOFF = 0x1p-24;

// The elements that share one statistic, as one member of their team sees them.
struct Window {
  const ReduceReference& r;
  i64 corner[RANK];
  i64 size;
  int member;

  // Returns the element, and sets its index along each axis.
  __device__ __noinline__ f64 read(i64 element, i64 (&at)[RANK]) const {
    i64 offset = 0;
#pragma unroll 1
    for (int axis = RANK - 1; axis >= 0; --axis) {
      at[axis] = corner[axis];
      if (r.window[axis] > 1) {
        at[axis] += element % r.window[axis];
        element /= r.window[axis];
      }
      offset += at[axis] * r.input_strides[axis];
    }
    return read_value(r.input, static_cast<DType>(r.dtype), offset);
  }

  // `both` over `term` of every element. The whole block calls this.
  template <class Term, class Both>
  __device__ f64 fold(f64 neutral, Term term, Both both) const {
    f64 total = neutral;
    i64 at[RANK];
#pragma unroll 1
    for (i64 element = member; element < size; element += r.team)
      total = both(total, term(read(element, at)));
    if (r.team == 1) return total;

    f64* team = reinterpret_cast<f64*>(dynamic_shared()) + (threadIdx.x - member);
    __syncthreads();
    team[member] = total;
    __syncthreads();
    total = neutral;
#pragma unroll 1
    for (int other = 0; other < r.team; ++other) total = both(total, team[other]);
    return total;
  }

  template <class Term>
  __device__ f64 sum(Term term) const {
    return fold(0, term, [](f64 a, f64 b) { return a + b; });
  }

  // Of the elements times `sign`.
  __device__ f64 largest(f64 sign) const {
    return fold(
        __uint_as_float(0xff800000u), [sign](f64 x) { return sign * x; },
        [](f64 a, f64 b) { return a > b || a != a ? a : b; });
  }
};

// A window's statistics, and from them each result.
struct Summary {
  ReduceKind kind;
  f64 drift;  // The relative error of a sum: its roundings add up like a random walk.
  Bounded reduced{};
  f64 centre = 0, sum = 0, scale = 0, spread = 0;

  __device__ Summary(const Window& window, f64 eps) : kind(window.r.kind) {
    const auto count = static_cast<f64>(window.size);
    drift = ROUNDOFF * (16 + sqrt(count));
    if (kind == ReduceKind::max || kind == ReduceKind::min) {
      const f64 sign = kind == ReduceKind::max ? 1 : -1;
      reduced = {sign * window.largest(sign), 0};
    } else if (kind == ReduceKind::sum || kind == ReduceKind::mean) {
      const f64 divisor = kind == ReduceKind::mean ? count : 1;
      reduced.value = window.sum([](f64 x) { return x; }) / divisor;
      reduced.error = drift * window.sum([](f64 x) { return fabs(x); }) / divisor;
    } else if (kind == ReduceKind::sum_of_squares) {
      reduced.value = window.sum([](f64 x) { return x * x; });
      reduced.error = drift * reduced.value;
    } else if (kind == ReduceKind::softmax || kind == ReduceKind::log_softmax) {
      centre = window.largest(1);
      sum = window.sum([this](f64 x) { return exp(x - centre); });
    } else {
      if (kind == ReduceKind::norm) centre = window.sum([](f64 x) { return x; }) / count;
      const f64 variance = window.sum([this](f64 x) { return (x - centre) * (x - centre); }) / count;
      scale = 1 / sqrt(variance + eps);
      // A large mean is no excuse: it counts only as a deviation of a few of its ulp would.
      if (kind == ReduceKind::norm) spread = (sqrt(variance) + 8 * ROUNDOFF * fabs(centre)) * scale;
    }
  }

  __device__ Bounded result(f64 x) const {
    // An exponential turns the absolute error of its argument into a relative one.
    const f64 exponent_error = drift + 4 * ROUNDOFF * (fabs(x - centre) + log(fmax(sum, 1.0)));
    Bounded y = reduced;
    if (kind == ReduceKind::softmax) {
      y.value = exp(x - centre) / sum;
      y.error = y.value * exponent_error;
    } else if (kind == ReduceKind::log_softmax) {
      y = {x - centre - log(sum), exponent_error};
    } else if (kind == ReduceKind::norm || kind == ReduceKind::rms_norm) {
      y.value = (x - centre) * scale;
      y.error = drift * (fabs(y.value) * fmax(spread * spread, 1.0) + spread);
    }
    // What comes of an infinity is exact.
    return {y.value, y.error - y.error == 0 ? y.error : 0};
  }
};

extern "C" __global__ void __launch_bounds__(reduce_reference_threads)
    reduce_reference(const __grid_constant__ ReduceReference r,
                     const __grid_constant__ ReferenceEpilogue epilogue,
                     const __grid_constant__ ReferenceOperands operands) {
  const bool is_elementwise = r.kind >= ReduceKind::softmax;
  Window window{r, {}, 1, static_cast<int>(threadIdx.x % r.team)};
  i64 windows = 1;
#pragma unroll 1
  for (int axis = 0; axis < RANK; ++axis) {
    windows *= r.shape[axis] / r.window[axis];
    window.size *= r.window[axis];
  }

  const i64 teams = reduce_reference_threads / r.team;
  for (i64 first = blockIdx.x * teams; first < windows; first += gridDim.x * teams) {
    // A team past the last window repeats it, for the sake of the barriers.
    const i64 index = first + threadIdx.x / r.team;
    i64 rest = smaller(index, windows - 1);
#pragma unroll 1
    for (int axis = RANK - 1; axis >= 0; --axis) {
      window.corner[axis] = rest % (r.shape[axis] / r.window[axis]) * r.window[axis];
      rest /= r.shape[axis] / r.window[axis];
    }
    const Summary summary(window, r.eps);

    const i64 results = index >= windows ? 0 : is_elementwise ? window.size : 1;
    for (i64 element = window.member; element < results; element += r.team) {
      i64 at[RANK];
      const Bounded y = summary.result(window.read(element, at));
      i64 place = 0;
      for (int axis = 0; axis < RANK; ++axis) place = place * r.shape[axis] + at[axis];
      static_cast<Expected*>(r.expected)[is_elementwise ? place : index] =
          expected_result(epilogue, operands, at, y, ROUNDOFF, static_cast<DType>(r.output_dtype));
    }
  }
}
