// The launch arguments of the packing kernels; the host includes this too.
#pragma once

struct PackedInput {
  const void* data;
  long long filter_stride, tap_stride, channel_stride;  // In elements.
  unsigned taps, channels;
  unsigned row_vectors;  // The 16-byte vectors of a padded row of channels.
  unsigned end;          // The output's first vector after this input.
};

struct PackParams {
  void* output;
  int count;
  PackedInput inputs[23];
};
