// What the reference kernels of pooling and resize take beside a convolution's; the host includes this too.
#pragma once

struct PoolReference {
  int is_max, is_adaptive, counts_padding;
  int padding_end[3];  // Without what ceil_mode adds.
};

// Output index `i` samples the input at `(i * step + offset) / divisor`.
struct ResizeMaps {
  long long step[3], offset[3], divisor[3];
};
