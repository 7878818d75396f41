// What the host passes roi/reference.cu, roi/backward_reference.cu and roi/sample_argmax.cu.
#pragma once

struct RoiReferenceProblem {
  const void* input;  // For a gradient, the grad_output.
  const void* rois;
  const void* argmax;          // Only for RoI pool's gradient.
  long long input_strides[4];  // Image, channel, row, column.
  long long argmax_strides[4];
  long long roi_strides[2];
  long long batch;
  long long channels;
  long long num_rois;
  long long extents[2];  // Rows, columns.
  long long pooled[2];
  long long sampling_ratio;
  double scale;
  int dtype;
  bool channels_last;
  bool aligned;
};
