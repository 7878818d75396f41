// The launch arguments of the pointwise kernels; the host includes this too.
#pragma once

constexpr int pointwise_max_rank = 6;
// The op's input, and the epilogue's operands.
constexpr int pointwise_max_inputs = 17;

// Output index `i` reads input index `floor((i * step + offset) / divisor)` of `extent`.
struct IndexMap {
  long long step, offset, divisor, extent;
};

// For the kernels that have their loop nest stamped.
struct PointwiseParams {
  long long outer_extent;
  void* output;
  const void* inputs[pointwise_max_inputs];
  bool backwards;  // See common/direction.cuh.
};

// For pointwise/general.cu and pointwise/reference.cu.
struct PointwiseLoops {
  int rank;
  int border;       // As kstamp::Border.
  unsigned mapped;  // Bit i says whether the input's index along axis i goes through `maps[i]`.
  double fill;
  long long count;  // Of the output's elements.
  long long extents[pointwise_max_rank];
  IndexMap maps[pointwise_max_rank];
};

struct PointwiseTensor {
  void* data;
  long long strides[pointwise_max_rank];
};

// The host fills in room for every input. A kernel declares those that it has, so a launch copies no more.
template <int INPUTS>
struct PointwiseTensors {
  PointwiseTensor output;
  PointwiseTensor inputs[INPUTS];
};

// What pointwise/reference.cu takes beside its `PointwiseLoops`.
struct PointwiseReference {
  PointwiseTensor input;
  void* expected;
  unsigned char dtype, output_dtype;
};
