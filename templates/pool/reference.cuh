// The place of an element of a reference kernel's output.
#pragma once

#include "check/values.cuh"
#include "conv/reference.cuh"
#include "pool/reference_params.cuh"

struct OutputElement {
  i64 at[3];        // Depth, height, width.
  i64 input_plane;  // Where the input has the same image and channel.
};

__device__ inline i64 output_elements(const ConvParams& p, const ConvReference& r) {
  return p.batch * p.out[0] * p.out[1] * p.out[2] * r.out_channels;
}

// `index` counts in row-major order.
__device__ inline OutputElement output_element(const ConvParams& p, const ConvReference& r, i64 index) {
  const i64 area = i64{p.out[0]} * p.out[1] * p.out[2];
  const i64 n = index / (area * r.out_channels);
  const i64 channel = r.channels_first ? index / area % r.out_channels : index % r.out_channels;
  const i64 pixel = r.channels_first ? index % area : index / r.out_channels % area;
  return {{pixel / p.out[2] / p.out[1], pixel / p.out[2] % p.out[1], pixel % p.out[2]},
          n * p.input_strides[0] + channel * p.input_strides[4]};
}
