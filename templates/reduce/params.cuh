// The launch arguments of the kernels of this folder; the host includes this too.
#pragma once

// The host fills in a struct with room for any epilogue. A kernel declares only its own tensors, so a launch
// copies only that start of the host's struct.
template <int TENSORS>
struct ReduceParamsWith {
  void* partials;     // The workspace of a split reduction.
  long long columns;  // Of all images.
  int parts;          // The blocks that share a column's rows.
  float eps;
  bool backwards;  // See common/direction.cuh.
  struct {
    void* address;
    long long image_stride;
  } tensors[TENSORS];  // The input, the output, and the epilogue's operands.
};

// What reference.cu computes.
enum class ReduceKind { sum, mean, max, min, sum_of_squares, softmax, log_softmax, norm, rms_norm };

// Axes past the rank have an extent of 1.
struct ReduceReference {
  static constexpr int max_rank = 6;

  const void* input;
  void* expected;
  long long shape[max_rank];
  long long window[max_rank];  // The extents of the box of elements that share a statistic.
  long long input_strides[max_rank];
  double eps;
  ReduceKind kind;
  int dtype, output_dtype;
  int team;  // The threads that share a statistic. It divides the block.
};

constexpr int reduce_reference_threads = 256;
