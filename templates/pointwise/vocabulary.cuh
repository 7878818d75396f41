// The types that a pointwise kernel's constants name. A kernel includes this first, with <...>.
#pragma once

#include "common/types.cuh"
#include "expression/functions.cuh"

// A number for each axis of the loop nest.
template <i64... VALUES>
struct PerAxis {
  static __device__ __forceinline__ constexpr i64 at(int axis) {
    constexpr i64 values[] = {VALUES...};
    return values[axis];
  }
};

// A tensor of a kernel that takes its strides at launch. INDEX counts the inputs: 0 is the op's own, and the
// epilogue's operands follow.
template <int INDEX_, class Type_>
struct Typed {
  static constexpr int INDEX = INDEX_;
  using Type = Type_;
};

// A tensor with stamped strides. It is read or written along AXIS, in aligned accesses of WIDTH elements.
template <int INDEX, class Type, int AXIS_, int WIDTH_, class Strides_>
struct View : Typed<INDEX, Type> {
  static constexpr int AXIS = AXIS_;
  static constexpr int WIDTH = WIDTH_;
  using Strides = Strides_;
};

template <class... Tensors>
struct Inputs {
  static constexpr int COUNT = sizeof...(Tensors);
};
