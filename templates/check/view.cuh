// What the host and the kernels of this folder pass each other.
#pragma once

struct TensorView {
  void* data;
  long long count;
  long long shape[6];
  long long strides[6];
  int rank;
  int dtype;
};

struct FillRule {
  const double* values;  // In row-major order; or null, for uniform draws in [low, high).
  double low;
  double high;
  unsigned long long seed;
  int poison;  // If not negative, every byte becomes this instead.
};

// The errors that a right kernel may make, as a network's reference imitates them. A seed of 0 adds none.
struct RoundingNoise {
  unsigned long long seed;
  int dtype;  // That the values would be stored in.
};

struct Findings {
  unsigned long long wrong;
  unsigned long long first_wrong;
  unsigned long long checksum;
  unsigned long long stray_bytes;
  double probed;
  unsigned worst_error_bits;  // Of a float that is not negative, so that it orders as an integer.
};
