// c = p(a * b^T), for a [m, k] and b [n, k] in f16, c [m, n] in f32, and a cubic polynomial p.
// A block computes BLOCK_M x BLOCK_N of c, with one warpgroup for each 64 rows. TMA keeps STAGES slices of
// a and b in flight, each 64 deep.
#include "hopper.cuh"

__constant__ float polynomial[4];

__device__ float activation(float x) {
  return polynomial[0] + x * (polynomial[1] + x * (polynomial[2] + x * polynomial[3]));
}

// For rows of 128 bytes under a 128-byte swizzle, which repeats every 1024 bytes.
__device__ unsigned long long descriptor(const char* rows) {
  return (shared_address(rows) & 0x3ffff) >> 4 | 1ULL << 16 | (1024ULL >> 4) << 32 | 1ULL << 62;
}

__global__ void __launch_bounds__(2 * BLOCK_M)
    gemm(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, float* c, int m, int n,
         int k) {
  constexpr int STAGE_BYTES = (BLOCK_M + BLOCK_N) * 128;
  char* const stages = dynamic_shared();
  auto* const filled = reinterpret_cast<unsigned long long*>(stages + STAGES * STAGE_BYTES);
  const int top = blockIdx.y * BLOCK_M, left = blockIdx.x * BLOCK_N, steps = (k + 63) / 64;

  const auto load = [&](int step) {
    if (threadIdx.x != 0 || step >= steps) return;
    const int stage = step % STAGES;
    barrier_expect(&filled[stage], STAGE_BYTES);
    tma_load(stages + stage * STAGE_BYTES, a, &filled[stage], top, 64 * step);
    tma_load(stages + stage * STAGE_BYTES + BLOCK_M * 128, b, &filled[stage], left, 64 * step);
  };
  for (int stage = 0; stage < STAGES; ++stage) {
    if (threadIdx.x == 0) barrier_init(&filled[stage]);
    load(stage);
  }
  __syncthreads();

  float sums[BLOCK_N / 64][32] = {};
  pin(sums);
  for (int step = 0; step < steps; ++step) {
    const char* const rows_of_a = stages + step % STAGES * STAGE_BYTES + threadIdx.x / 128 * 64 * 128;
    const char* const rows_of_b = stages + step % STAGES * STAGE_BYTES + BLOCK_M * 128;
    barrier_wait(&filled[step % STAGES], step / STAGES % 2);
    wgmma_begin();
#pragma unroll
    for (int bytes = 0; bytes < 128; bytes += 32) {
#pragma unroll
      for (int panel = 0; panel < BLOCK_N / 64; ++panel)
        wgmma(sums[panel], descriptor(rows_of_a + bytes), descriptor(rows_of_b + panel * 64 * 128 + bytes));
    }
    wgmma_end();
    pin(sums);
    __syncthreads();  // Every warpgroup is done with the stage.
    load(step + STAGES);
  }

  // A warp holds 16 rows. Of each 8 columns, a thread holds two, in two rows.
#pragma unroll
  for (int i = 0; i < BLOCK_N / 2; ++i) {
    const int row = top + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 % 2 * 8;
    const int column = left + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    if (row < m && column < n) c[1LL * row * n + column] = activation(sums[i / 32][i % 32]);
  }
}

// The reference: one thread for each element of c.
__global__ void naive(const __half* a, const __half* b, float* c, int m, int n, int k) {
  const long long row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= m || column >= n) return;
  float sum = 0;
  for (int i = 0; i < k; ++i) sum += float(a[row * k + i]) * float(b[column * k + i]);
  c[row * n + column] = activation(sum);
}
