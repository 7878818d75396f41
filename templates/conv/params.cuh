// The launch arguments of every convolution kernel; the host includes this too.
#pragma once

// Every problem has three spatial axes here: one of lower rank has a depth, then a height, of 1.
struct ConvParams {
  const void* input;
  const void* weight;
  const void* bias;
  const void* scale;
  const void* shift;
  const void* residual;
  void* output;
  long long batch;
  int in[3];  // Depth, height, width.
  int out[3];
  long long input_strides[5];  // Image, depth, height, width, channel.
  long long residual_strides[5];
  long long output_strides[5];
  int parts;  // Into which a weight gradient splits the pixels.
};
