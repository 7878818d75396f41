// The helpers of the built-in functions that plan/functions.cpp lists. FAST allows approximate instructions
// that are good to a few f32 ulp, for results that a 16-bit store or TF32 operands round far more coarsely.
#pragma once

#include "common/types.cuh"
#include "ptx/scalar.cuh"

namespace expression {

template <bool FAST, class A>
__device__ __forceinline__ A logistic(A x) {
  if constexpr (is_same<A, f64>) {
    return 1.0 / (1.0 + exp(-x));
  } else if constexpr (FAST) {
    // The approximate tanh would save an instruction, but 1 + tanh cancels for negative x.
    return approximate_reciprocal(1.0f + approximate_exp2(x * -1.4426950408889634f));
  } else {
    return 1.0f / (1.0f + expf(-x));
  }
}

__device__ __forceinline__ f32 inverse_root(f32 x) { return rsqrtf(x); }
__device__ __forceinline__ f64 inverse_root(f64 x) { return 1.0 / sqrt(x); }

// max(x, 0), which keeps NaN.
__device__ __forceinline__ f32 positive_part(f32 x) { return at_least(x, 0.0f); }
__device__ __forceinline__ f64 positive_part(f64 x) { return x < 0 ? 0 : x; }

template <class A>
__device__ __forceinline__ A zero_to_six(A x) {
  return x > A(6) ? A(6) : positive_part(x);
}

// x times the normal distribution's CDF at x.
template <bool FAST, class A>
__device__ __forceinline__ A gelu(A x) {
  if constexpr (is_same<A, f64>) {
    return 0.5 * x * (1.0 + erf(x * 0.7071067811865476));
  } else if constexpr (FAST) {
    // A minimax fit of log2 of the tail 1 - CDF(t), which makes the tail good to 1.3e-7. It falls all the way
    // to t = 20, where the tail has long been zero.
    const f32 t = fminf(fabsf(x), 20.0f);
    f32 log_tail = 1.77942293e-05f * t - 0.000648036774f;
    log_tail = log_tail * t + 0.00772474706f;
    log_tail = log_tail * t - 0.0529275015f;
    log_tail = log_tail * t - 0.459082395f;
    log_tail = log_tail * t - 1.15111685f;
    return positive_part(x) - t * approximate_exp2(log_tail * t - 1.0f);
  } else {
    return 0.5f * x * (1.0f + erff(x * 0.70710678f));
  }
}

// tanh(log(1 + e)) with e = exp(x) is n / (n + 2) with n = e (e + 2). Past the cap on x that rounds to 1.
template <bool FAST, class A>
__device__ __forceinline__ A tanh_of_softplus(A x) {
  if constexpr (is_same<A, f64>) {
    const f64 e = exp(fmin(x, 40.0));
    return e * (e + 2.0) / (e * (e + 2.0) + 2.0);
  } else {
    const f32 e = FAST ? approximate_exp2(fminf(x, 20.0f) * 1.4426950408889634f) : expf(fminf(x, 20.0f));
    const f32 n = e * (e + 2.0f);
    return FAST ? n * approximate_reciprocal(n + 2.0f) : n / (n + 2.0f);
  }
}

}  // namespace expression
