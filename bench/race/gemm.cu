// c = a * b in f32, for a [m, k] and b [k, n]. Each thread sums tile_y x tile_x elements in registers. The
// parameters are macros, so that Kernel Tuner reads this file too. Every size is a multiple of its tile.
extern "C" __global__ void gemm(float* c, const float* a, const float* b, int n, int k) {
  constexpr int rows = block_size_y * tile_y, columns = block_size_x * tile_x;
  constexpr int threads = block_size_x * block_size_y;
  constexpr int pitch = rows + padding;
  extern __shared__ float staged[];
  float* const left = staged;                   // [depth][pitch]
  float* const right = staged + depth * pitch;  // [depth][columns]
  const int thread = threadIdx.y * block_size_x + threadIdx.x;
  const int top = blockIdx.y * rows, first = blockIdx.x * columns;

  float sums[tile_y][tile_x] = {};
  for (int start = 0; start < k; start += depth) {
    for (int i = thread; i < rows * depth; i += threads)
      left[i % depth * pitch + i / depth] = a[(top + i / depth) * k + start + i % depth];
    for (int i = thread; i < depth * columns; i += threads)
      right[i] = b[(start + i / columns) * n + first + i % columns];
    __syncthreads();
#pragma unroll
    for (int step = 0; step < depth; ++step) {
#pragma unroll
      for (int i = 0; i < tile_y * tile_x; ++i) {
        sums[i / tile_x][i % tile_x] += left[step * pitch + threadIdx.y * tile_y + i / tile_x] *
                                        right[step * columns + threadIdx.x + i % tile_x * block_size_x];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < tile_y * tile_x; ++i) {
    c[(top + threadIdx.y * tile_y + i / tile_x) * n + first + threadIdx.x + i % tile_x * block_size_x] =
        sums[i / tile_x][i % tile_x];
  }
}
