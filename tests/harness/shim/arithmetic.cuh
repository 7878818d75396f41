// CUDA's math functions and its arithmetic, conversion and bit intrinsics.
#pragma once

// The C library's, with the overloads for float that CUDA adds.
#define KSTAMP_UNARY(NAME)         \
  extern "C" double NAME(double);  \
  extern "C" float NAME##f(float); \
  inline float NAME(float x) { return NAME##f(x); }
#define KSTAMP_BINARY(NAME)               \
  extern "C" double NAME(double, double); \
  extern "C" float NAME##f(float, float); \
  inline float NAME(float x, float y) { return NAME##f(x, y); }
// clang-format off
KSTAMP_UNARY(fabs) KSTAMP_UNARY(floor) KSTAMP_UNARY(ceil) KSTAMP_UNARY(trunc) KSTAMP_UNARY(round)
KSTAMP_UNARY(rint) KSTAMP_UNARY(nearbyint) KSTAMP_UNARY(sqrt) KSTAMP_UNARY(cbrt)
KSTAMP_UNARY(exp) KSTAMP_UNARY(exp2) KSTAMP_UNARY(expm1) KSTAMP_UNARY(log) KSTAMP_UNARY(log2)
KSTAMP_UNARY(log10) KSTAMP_UNARY(log1p) KSTAMP_UNARY(erf) KSTAMP_UNARY(erfc)
KSTAMP_UNARY(sin) KSTAMP_UNARY(cos) KSTAMP_UNARY(tan) KSTAMP_UNARY(asin) KSTAMP_UNARY(acos) KSTAMP_UNARY(atan)
KSTAMP_UNARY(sinh) KSTAMP_UNARY(cosh) KSTAMP_UNARY(tanh)
KSTAMP_UNARY(asinh) KSTAMP_UNARY(acosh) KSTAMP_UNARY(atanh)
KSTAMP_BINARY(fmin) KSTAMP_BINARY(fmax) KSTAMP_BINARY(pow) KSTAMP_BINARY(fmod) KSTAMP_BINARY(copysign)
KSTAMP_BINARY(atan2) KSTAMP_BINARY(hypot) KSTAMP_BINARY(nextafter)
// clang-format on
#undef KSTAMP_UNARY
#undef KSTAMP_BINARY

                                    extern "C" {
  double fma(double, double, double);
  float fmaf(float, float, float);
  double ldexp(double, int);
  float ldexpf(float, int);
  double scalbn(double, int);
  float scalbnf(float, int);
  double frexp(double, int*);
  float frexpf(float, int*);
  int ilogb(double);
  int ilogbf(float);
  long long llround(double);
  long long llroundf(float);
  double nan(const char*);
  float nanf(const char*);
  int abs(int);
  long long llabs(long long);
}
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
inline float ldexp(float x, int exponent) { return ldexpf(x, exponent); }
inline long long abs(long long x) { return llabs(x); }
inline float abs(float x) { return fabsf(x); }
inline double abs(double x) { return fabs(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

// Macros, since the C library has functions of its own by these names.
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanhf tanhf
#define isfinite __builtin_isfinite
#define isnan __builtin_isnan
#define isinf __builtin_isinf
#define signbit __builtin_signbit

#define KSTAMP_MIN_MAX(RESULT, A, B)                                    \
  inline RESULT min(A a, B b) { return RESULT(b) < RESULT(a) ? b : a; } \
  inline RESULT max(A a, B b) { return RESULT(a) < RESULT(b) ? b : a; }
KSTAMP_MIN_MAX(int, int, int)
KSTAMP_MIN_MAX(unsigned, unsigned, unsigned)
KSTAMP_MIN_MAX(unsigned, int, unsigned)
KSTAMP_MIN_MAX(unsigned, unsigned, int)
KSTAMP_MIN_MAX(long, long, long)
KSTAMP_MIN_MAX(size_t, size_t, size_t)
using __int64 = long long;
using __uint64 = unsigned long long;
KSTAMP_MIN_MAX(__int64, __int64, __int64)
KSTAMP_MIN_MAX(__uint64, __uint64, __uint64)
KSTAMP_MIN_MAX(__uint64, __int64, __uint64)
KSTAMP_MIN_MAX(__uint64, __uint64, __int64)
#undef KSTAMP_MIN_MAX
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
inline double min(float a, double b) { return fmin(double(a), b); }
inline double max(float a, double b) { return fmax(double(a), b); }
inline double min(double a, float b) { return fmin(a, double(b)); }
inline double max(double a, float b) { return fmax(a, double(b)); }

// Kernels are compiled with contraction off, so each operator rounds once.
#define KSTAMP_ROUNDED(LETTER, T)                         \
  inline T __##LETTER##add_rn(T a, T b) { return a + b; } \
  inline T __##LETTER##sub_rn(T a, T b) { return a - b; } \
  inline T __##LETTER##mul_rn(T a, T b) { return a * b; } \
  inline T __##LETTER##div_rn(T a, T b) { return a / b; } \
  inline T __##LETTER##rcp_rn(T x) { return 1 / x; }      \
  inline T __##LETTER##sqrt_rn(T x) { return sqrt(x); }
KSTAMP_ROUNDED(f, float)
KSTAMP_ROUNDED(d, double)
#undef KSTAMP_ROUNDED
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline __int64 __double_as_longlong(double x) { return __builtin_bit_cast(__int64, x); }
inline double __longlong_as_double(__int64 bits) { return __builtin_bit_cast(double, bits); }
inline int __double2hiint(double x) { return int(__double_as_longlong(x) >> 32); }
inline int __double2loint(double x) { return int(__double_as_longlong(x)); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(__uint64(high) << 32 | unsigned(low));
}

namespace kstamp::emulator {

// The GPU's conversion of a whole number: it saturates, and NaN gives `of_nan`.
template <class Integer>
Integer saturated(double x, Integer lowest, Integer highest, Integer of_nan) {
  return x != x ? of_nan : x <= double(lowest) ? lowest : x >= double(highest) ? highest : Integer(x);
}

}  // namespace kstamp::emulator

#define KSTAMP_CONVERT(NAME, FROM, TO, ...)                                                      \
  inline TO NAME##_rn(FROM x) { return kstamp::emulator::saturated<TO>(rint(x), __VA_ARGS__); }  \
  inline TO NAME##_rz(FROM x) { return kstamp::emulator::saturated<TO>(trunc(x), __VA_ARGS__); } \
  inline TO NAME##_rd(FROM x) { return kstamp::emulator::saturated<TO>(floor(x), __VA_ARGS__); } \
  inline TO NAME##_ru(FROM x) { return kstamp::emulator::saturated<TO>(ceil(x), __VA_ARGS__); }
KSTAMP_CONVERT(__float2int, float, int, ~__INT_MAX__, __INT_MAX__, 0)
KSTAMP_CONVERT(__float2uint, float, unsigned, 0, ~0u, 0)
KSTAMP_CONVERT(__double2int, double, int, ~__INT_MAX__, __INT_MAX__, ~__INT_MAX__)
KSTAMP_CONVERT(__float2ll, float, __int64, ~__LONG_LONG_MAX__, __LONG_LONG_MAX__, ~__LONG_LONG_MAX__)
KSTAMP_CONVERT(__double2ll, double, __int64, ~__LONG_LONG_MAX__, __LONG_LONG_MAX__, ~__LONG_LONG_MAX__)
#undef KSTAMP_CONVERT
inline float __int2float_rn(int x) { return float(x); }
inline float __uint2float_rn(unsigned x) { return float(x); }
inline float __ll2float_rn(__int64 x) { return float(x); }
inline float __double2float_rn(double x) { return float(x); }
inline float __double2float_rz(double x) {
  const float nearest = float(x);
  return fabs(double(nearest)) > fabs(x) ? nextafterf(nearest, 0) : nearest;
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(__uint64 x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(__int64 x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(__int64 x) { return x ? __builtin_clzll(x) : 64; }
inline int __mulhi(int a, int b) { return int(__int64(a) * b >> 32); }
inline unsigned __umulhi(unsigned a, unsigned b) { return unsigned(__uint64(a) * b >> 32); }
inline __uint64 __umul64hi(__uint64 a, __uint64 b) { return __uint64(__uint128_t(a) * b >> 64); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return unsigned((__uint64(high) << 32 | low) >> (shift & 31));
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return unsigned((__uint64(high) << 32 | low) << (shift & 31) >> 32);
}
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const __uint64 bytes = __uint64(high) << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return picked;
}
