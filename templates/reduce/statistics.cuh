// What a reduction keeps of the values that it has seen. Each statistic has:
//
//   none()               the statistic of no value
//   of(values)           that of one thread's `Samples`
//   merged(other)        that of both sets of values
//   across<Lanes>()      that of all `Lanes`, with the same bits in each
//   finished(n, eps)     for all n values: the result, or the function that turns a value into its result
#pragma once

#include "expression/functions.cuh"

__device__ __forceinline__ f32 infinity() { return __uint_as_float(0x7f800000u); }

// The lanes of a warp whose numbers differ only in the bits from FIRST up to, but not including, END.
template <int FIRST, int END>
struct Lanes {
  template <class Fold>
  static __device__ __forceinline__ f32 fold(f32 value, Fold both) {
#pragma unroll
    for (int bit = FIRST; bit < END; bit *= 2) value = both(value, __shfl_xor_sync(~0u, value, bit));
    return value;
  }
  static __device__ __forceinline__ f32 sum(f32 value) {
    return fold(value, [](f32 a, f32 b) { return a + b; });
  }
};

// N values in runs of RUN. A run that is not real lies past the last row.
template <int N, int RUN>
struct Samples {
  f32 at[N];
  bool is_real[N / RUN];

  __device__ __forceinline__ f32 count() const {
    f32 count = 0;
#pragma unroll
    for (const bool real : is_real) count += real ? f32{RUN} : 0;
    return count;
  }
  __device__ __forceinline__ f32 value_or(int i, f32 neutral) const {
    return is_real[i / RUN] ? at[i] : neutral;
  }
};

template <bool MEAN>
struct Sum {
  f32 sum;

  static __device__ __forceinline__ Sum none() { return {0}; }
  template <int N, int RUN>
  static __device__ __forceinline__ Sum of(const Samples<N, RUN>& values) {
    f32 sum = values.value_or(0, 0);
#pragma unroll
    for (int i = 1; i < N; ++i) sum += values.value_or(i, 0);
    return {sum};
  }
  __device__ __forceinline__ Sum merged(Sum other) const { return {sum + other.sum}; }
  template <class Team>
  __device__ __forceinline__ Sum across() const {
    return {Team::sum(sum)};
  }
  __device__ __forceinline__ f32 finished(f32 count, f32 /*eps*/) const {
    return MEAN ? sum * (1 / count) : sum;
  }
};

// The largest or the smallest value. NaN wins.
template <bool LARGEST>
struct Extreme {
  f32 value;

  static __device__ __forceinline__ Extreme none() { return {LARGEST ? -infinity() : infinity()}; }
  template <int N, int RUN>
  static __device__ __forceinline__ Extreme of(const Samples<N, RUN>& values) {
    Extreme best = none();
#pragma unroll
    for (int i = 0; i < N; ++i) best = best.merged({values.value_or(i, none().value)});
    return best;
  }
  __device__ __forceinline__ Extreme merged(Extreme other) const {
    return {(LARGEST ? value > other.value : value < other.value) || value != value ? value : other.value};
  }
  template <class Team>
  __device__ __forceinline__ Extreme across() const {
    return {Team::fold(value, [](f32 a, f32 b) { return Extreme{a}.merged({b}).value; })};
  }
  __device__ __forceinline__ f32 finished(f32 /*count*/, f32 /*eps*/) const { return value; }
};

// For an RMS norm, or else for the sum itself.
template <bool NORM>
struct Squares {
  f32 sum;

  static __device__ __forceinline__ Squares none() { return {0}; }
  template <int N, int RUN>
  static __device__ __forceinline__ Squares of(const Samples<N, RUN>& values) {
    f32 sum = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) sum += values.value_or(i, 0) * values.value_or(i, 0);
    return {sum};
  }
  __device__ __forceinline__ Squares merged(Squares other) const { return {sum + other.sum}; }
  template <class Team>
  __device__ __forceinline__ Squares across() const {
    return {Team::sum(sum)};
  }

  struct Result {
    f32 scale;
    __device__ __forceinline__ f32 operator()(f32 x) const { return x * scale; }
  };
  __device__ __forceinline__ auto finished([[maybe_unused]] f32 count, [[maybe_unused]] f32 eps) const {
    if constexpr (NORM) {
      return Result{rsqrtf(sum * (1 / count) + eps)};
    } else {
      return sum;
    }
  }
};

// For a mean and a variance: the sums of `x - centre` and of its square. The centre is kept within a few ulp
// of the mean, so nothing cancels, and `sum` holds the part of the mean that an f32 centre cannot.
struct alignas(16) Moments {
  f32 count, centre, sum, squares;

  static __device__ __forceinline__ Moments none() { return {0, 0, 0, 0}; }
  template <int N, int RUN>
  static __device__ __forceinline__ Moments of(const Samples<N, RUN>& values) {
    Moments moments{values.count(), centre_of(Sum<false>::of(values).sum, values.count()), 0, 0};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const f32 deviation = values.value_or(i, moments.centre) - moments.centre;
      moments.sum += deviation;
      moments.squares += deviation * deviation;
    }
    return moments;
  }
  __device__ __forceinline__ Moments merged(Moments other) const {
    const f32 both = count + other.count;
    const f32 common = centre_of(count * centre + other.count * other.centre, both);
    const Moments a = about(common);
    const Moments b = other.about(common);
    return {both, common, a.sum + b.sum, a.squares + b.squares};
  }
  template <class Team>
  __device__ __forceinline__ Moments across() const {
    const f32 all = Team::sum(count);
    const Moments own = about(centre_of(Team::sum(count * centre), all));
    return {all, own.centre, Team::sum(own.sum), Team::sum(own.squares)};
  }

  struct Result {
    f32 centre, scale, shift;
    __device__ __forceinline__ f32 operator()(f32 x) const { return (x - centre) * scale + shift; }
  };
  __device__ __forceinline__ Result finished(f32 all, f32 eps) const {
    const f32 rest_of_mean = sum * (1 / all);
    const f32 variance = expression::positive_part(squares * (1 / all) - rest_of_mean * rest_of_mean);
    const f32 scale = rsqrtf(variance + eps);
    return {centre, scale, -rest_of_mean * scale};
  }

  static __device__ __forceinline__ f32 centre_of(f32 total, f32 values) {
    return total * approximate_reciprocal(fmaxf(values, 1));
  }
  __device__ __forceinline__ Moments about(f32 other_centre) const {
    const f32 move = other_centre - centre;
    const f32 moved_sum = sum - count * move;
    return {count, other_centre, moved_sum, squares - move * (sum + moved_sum)};
  }
};

// For a softmax: the largest value, and the sum of `exp(x - largest)`. A NaN, or plus infinity, makes the sum
// NaN. FAST is as in expression/functions.cuh.
template <bool LOG, bool FAST>
struct alignas(8) Exponentials {
  f32 largest, sum;

  static __device__ __forceinline__ Exponentials none() { return {-infinity(), 0}; }
  template <int N, int RUN>
  static __device__ __forceinline__ Exponentials of(const Samples<N, RUN>& values) {
    Exponentials own = none();
#pragma unroll
    for (int i = 0; i < N; ++i) own.largest = fmaxf(own.largest, values.value_or(i, -infinity()));
#pragma unroll
    for (int i = 0; i < N; ++i) own.sum += share(values.value_or(i, -infinity()), own.largest);
    return own;
  }
  __device__ __forceinline__ Exponentials merged(Exponentials other) const {
    const f32 top = fmaxf(largest, other.largest);
    return {top, sum * share(largest, top) + other.sum * share(other.largest, top)};
  }
  template <class Team>
  __device__ __forceinline__ Exponentials across() const {
    const f32 top = Team::fold(largest, [](f32 a, f32 b) { return fmaxf(a, b); });
    return {top, Team::sum(sum * share(largest, top))};
  }

  struct Result {
    f32 largest, of_sum;
    __device__ __forceinline__ f32 operator()(f32 x) const {
      return LOG ? x - largest - of_sum : exponential(x - largest) * of_sum;
    }
  };
  __device__ __forceinline__ Result finished(f32 /*count*/, f32 /*eps*/) const {
    return {largest, LOG ? logf(sum) : approximate_reciprocal(sum)};
  }

  static __device__ __forceinline__ f32 exponential(f32 x) {
    return FAST ? approximate_exp2(x * 1.4426950408889634f) : expf(x);
  }
  // Minus infinity adds nothing, even while there is no larger value.
  static __device__ __forceinline__ f32 share(f32 x, f32 top) {
    return exponential(x - (top == -infinity() ? 0 : top));
  }
};
