// What the reference kernels of convolutions take beside their `ConvParams`; the host includes this too.
#pragma once

struct ConvReference {
  long long weight_strides[5];
  int in_channels, out_channels, groups;
  int kernel[3], stride[3], padding[3], dilation[3];
  int dtype, output_dtype;
  int channels_first;
  int tf32;
};
