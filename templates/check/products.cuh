// A sum of products in f64, and how far a right kernel's may be from it.
#pragma once

#include "check/values.cuh"

// A value, and how far a kernel's may be from it so far.
struct Bounded {
  f64 value, error;
};

struct Products {
  f64 sum = 0, magnitude = 0, squares = 0, terms = 0;

  __device__ void add(f64 product) {
    sum += product;
    magnitude += fabs(product);
    squares += product * product;
    terms += 1;
  }

  // Rounding errors add up like a random walk. TF32 adds those of both operands, each rounded to 11 bits.
  __device__ Bounded bounded(f64 roundoff, bool tf32) const {
    const f64 adding = roundoff * magnitude * (4 + sqrt(terms));
    return {sum, adding + (tf32 ? 0x1.01p-10 * smaller(magnitude, 4 * sqrt(squares)) : 0)};
  }
};
