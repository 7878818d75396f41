// Where the spatial mean of a convolution's output goes; the host includes this too.
#pragma once

struct MeanParams {
  void* mean;
  long long image_stride, channel_stride;
  // Where several blocks share an image, each leaves its sums in `[image][part][channel]` for conv/mean.cu.
  void* partial_sums;
  unsigned parts;
};
