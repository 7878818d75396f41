// A 5 x 5 stencil in f32, from [m + 4, n + 4] to [m, n]. Each thread makes tile_y x tile_x elements, from
// shared memory if `staging` is set. The parameters are macros, so that Kernel Tuner reads this file too.
// Every size is a multiple of its tile.
extern "C" __global__ void stencil(float* __restrict__ out, const float* __restrict__ in, int n) {
  constexpr int rows = block_size_y * tile_y, columns = block_size_x * tile_x;
  const int top = blockIdx.y * rows, first = blockIdx.x * columns;
  const float* window = in + top * (n + 4) + first;
#if staging
  extern __shared__ float staged[];
  constexpr int pitch = columns + 4;
  for (int i = threadIdx.y * block_size_x + threadIdx.x; i < (rows + 4) * pitch;
       i += block_size_x * block_size_y)
    staged[i] = window[i / pitch * (n + 4) + i % pitch];
  __syncthreads();
  window = staged;
#else
  const int pitch = n + 4;
#endif

#pragma unroll
  for (int i = 0; i < tile_y * tile_x; ++i) {
    const int y = threadIdx.y * tile_y + i / tile_x, x = threadIdx.x + i % tile_x * block_size_x;
    float sum = 0;
#pragma unroll
    for (int tap = 0; tap < 25; ++tap)
      sum += window[(y + tap / 5) * pitch + x + tap % 5] * (1.0F / (1 + tap));
    out[(top + y) * n + first + x] = sum;
  }
}
