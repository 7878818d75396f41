// The code of an epilogue's `expr` steps, for expression/reference.cuh. A reference kernel includes this
// first, with <...>.
#pragma once

#include "common/types.cuh"

// `Code` is stamped, and reads the operands at OPERANDS.
template <class Code, int... OPERANDS>
struct UserCode {
  template <class A>
  static __device__ f64 apply(f64 x, [[maybe_unused]] const f64* operands) {
    return Code::apply(static_cast<A>(x), static_cast<A>(operands[OPERANDS])...);
  }
};

// They run in `A`, the accumulator's type, which is the only one that the user's code is meant for.
template <class A, class... Codes>
struct UserCodes {
  static __device__ f64 apply([[maybe_unused]] int wanted, f64 x, [[maybe_unused]] const f64* operands) {
    [[maybe_unused]] int index = 0;
    ((x = index++ == wanted ? Codes::template apply<A>(x, operands) : x), ...);
    return x;
  }
};
