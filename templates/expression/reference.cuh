// An epilogue by its definition, in f64, with a bound on what a right kernel may differ by. It interprets the
// descriptor's steps, and shares no code with the other files of this folder.
//
// Constants: EXPRESSIONS, the `UserCodes` of expression/user_codes.cuh.
#pragma once

#include "check/products.cuh"
#include "expression/reference_params.cuh"
#include "expression/words.cuh"

// The `ReferenceEpilogue::Step::tag` of a step's name.
__device__ constexpr u64 tag(const char* name) {
  u64 packed = 0;
  for (int i = 0; i < 8 && name[i] != 0; ++i) packed |= static_cast<u64>(name[i]) << 8 * i;
  return packed;
}

// A step that is not linear in x. `expr_index` counts the `expr` steps before it, whose code is in `Codes`.
template <class Codes>
__device__ __noinline__ f64 activate(u64 step, f64 x, f64 a, f64 b, int expr_index, const f64* operands) {
  const f64 pi = 3.141592653589793;
  switch (step) {
  case tag("relu"): return x < 0 ? 0 : x;
  case tag("relu6"): return x < 0 ? 0 : x > 6 ? 6 : x;
  case tag("leaky_relu"):
  case tag("prelu"): return x < 0 ? a * x : x;
  case tag("clamp"): return x != x ? x : fmin(fmax(x, a), b);
  case tag("silu"): return x / (1 + exp(-x));
  case tag("gelu"): return x / 2 * (1 + erf(x / sqrt(2.0)));
  case tag("gelu_tanh"): return x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
  case tag("sigmoid"): return 1 / (1 + exp(-x));
  case tag("hardswish"): return x * (x < -3 ? 0 : x > 3 ? 6 : x + 3) / 6;
  case tag("mish"): return x * tanh(log1p(exp(x)));
  case tag("expr"): return Codes::apply(expr_index, x, operands);
  // A step that is missing here matches no kernel's result.
  default: return __longlong_as_double(-1);
  }
}

// Whether a function has a pole, or its domain an end, between two points around a third.
__device__ inline bool is_singular(f64 below, f64 value, f64 above) {
  const bool is_nan = value != value;
  if ((below != below) != is_nan || (above != above) != is_nan) return true;
  return below * above < 0 && (value - below) * (above - value) < 0;
}

// The size that a value's rounding error scales with. An infinity or NaN has no such error.
__device__ inline f64 finite_size(f64 value) { return value - value == 0 ? fabs(value) : 0; }

// How far `other` is from `value`; 0 if they are the same infinity, or if either is NaN.
__device__ inline f64 distance(f64 other, f64 value) {
  return fabs(other - value) > 0 ? fabs(other - value) : 0;
}

// The most that an `expr`, which is `value` at `x.value`, differs at the single points within `x.error` where
// a test for equality would hold: the operands that it reads, and whole numbers.
template <class Function>
__device__ inline f64 spike(const Function& f, Bounded x, f64 value, const f64* operands, u32 operand_mask) {
  f64 most = 0;
#pragma unroll 1
  for (int i = -3; i < 0 || operand_mask >> i != 0; ++i) {
    if (i >= 0 && (operand_mask >> i & 1) == 0) continue;
    const f64 point = i < 0 ? rint(x.value + (i + 2) * x.error) : operands[i];
    if (fabs(point - x.value) <= x.error) most = larger(most, distance(f(point), value));
  }
  return most;
}

// `at` is the result's image, depth, height, width and channel.
__device__ inline f64 read_operand(const ReferenceEpilogue::Operand& operand, const OperandWord* words,
                                   const i64 (&at)[5]) {
  words += operand.word;
  i64 offset = operand.channel_stride < 0 ? 0 : at[4] * operand.channel_stride;
  for (int axis = 0; axis < 5 && operand.channel_stride < 0; ++axis)
    offset += at[axis] * words[1 + axis].stride;
  return read_value(words[0].address, static_cast<DType>(operand.dtype), offset);
}

// The result whose accumulator is `y`, from the values of its operands. `roundoff` is that of the
// accumulator's type.
template <class Codes = EXPRESSIONS>
__device__ inline Expected apply_steps(const ReferenceEpilogue& e, const f64* operands, Bounded y,
                                       f64 roundoff, DType output_dtype) {
  bool is_open = false;
  if (finite_size(y.value) == 0) y.error = finite_size(y.error);
#pragma unroll 1
  for (int index = 0, expr_index = 0; index < e.step_count; ++index) {
    const ReferenceEpilogue::Step& step = e.steps[index];
    const f64 a = step.operand_mask != 0 ? operands[step.operands[0]] : step.constants[0];
    const f64 b = step.operand_mask != 0 ? operands[step.operands[1]] : step.constants[1];
    f64 before = y.value;
    if (step.tag == tag("bias") || step.tag == tag("residual")) {
      y.value += a;
    } else if (step.tag == tag("scale_shift") || step.tag == tag("gate")) {
      before *= a;
      y = {step.tag == tag("gate") ? before : before + b, y.error * finite_size(a)};
    } else if (step.tag == tag("batch_norm")) {
      const f64 mean = operands[step.operands[2]];
      const f64 slope = a / sqrt(operands[step.operands[3]] + step.constants[0]);
      before = (fabs(before) + fabs(mean)) * slope;
      y = {(y.value - mean) * slope + b, y.error * finite_size(slope)};
    } else {
      const auto f = [&](f64 x) { return activate<Codes>(step.tag, x, a, b, expr_index, operands); };
      const f64 value = f(before);
      // Both ends, and the bend between them where the function turns.
      const f64 above = f(before + y.error);
      const f64 below = f(before - y.error);
      const Bounded x = y;
      y = {value, larger(distance(above, value), distance(below, value)) + x.error * x.error};
      if (step.tag == tag("expr")) {
        if (x.error > 0) y.error = larger(y.error, spike(f, x, value, operands, step.operand_mask));
        // A zero is what a relu leaves, and no kernel's is below it.
        is_open |= is_singular(before == 0 ? value : below, value, above);
        // The user's code rounds terms of its tensors' size too, which may then cancel.
        for (int i = 0; i < e.operand_count; ++i)
          y.error += (step.operand_mask >> i & 1) != 0 ? 8 * roundoff * finite_size(operands[i]) : 0;
        ++expr_index;
      }
    }
    // Some of the values that the step may be given make it infinite, and some do not.
    is_open |= y.error > ANY_RESULT;
    y.error += 8 * roundoff * (finite_size(before) + finite_size(y.value));
  }
  return is_open ? Expected{y.value, ANY_RESULT} : rounded_once(output_dtype, y.value, y.error);
}

// `apply_steps` for a convolution's result: `at` is its image, depth, height, width and channel.
template <class Codes = EXPRESSIONS>
__device__ inline Expected expected_result(const ReferenceEpilogue& e, const OperandWord* words,
                                           const i64 (&at)[5], Bounded y, f64 roundoff, DType output_dtype) {
  f64 operands[ReferenceEpilogue::max_operands];
#pragma unroll 1
  for (int i = 0; i < e.operand_count; ++i) operands[i] = read_operand(e.operands[i], words, at);
  return apply_steps<Codes>(e, operands, y, roundoff, output_dtype);
}

// `apply_steps` for a result of any rank: `at` is its index along each axis, and then zeros.
__device__ inline Expected expected_result(const ReferenceEpilogue& e, const ReferenceOperands& tensors,
                                           const i64 (&at)[ReferenceOperands::max_rank], Bounded y,
                                           f64 roundoff, DType output_dtype) {
  f64 operands[ReferenceEpilogue::max_operands];
#pragma unroll 1
  for (int i = 0; i < e.operand_count; ++i) {
    i64 offset = 0;
    for (int axis = 0; axis < ReferenceOperands::max_rank; ++axis)
      offset += at[axis] * tensors.strides[i][axis];
    operands[i] = read_value(tensors.address[i], static_cast<DType>(e.operands[i].dtype), offset);
  }
  return apply_steps(e, operands, y, roundoff, output_dtype);
}
