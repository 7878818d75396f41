// The Hopper instructions that gemm.cu uses: barriers, TMA loads and wgmma.
#pragma once

#include <cuda.h>
#include <cuda_fp16.h>

__device__ inline char* dynamic_shared() {
  extern __shared__ __align__(1024) char bytes[];
  return bytes;
}

__device__ inline unsigned shared_address(const void* shared) {
  return static_cast<unsigned>(__cvta_generic_to_shared(shared));
}

// For one arrival. The fence shows the barrier to TMA.
__device__ inline void barrier_init(void* barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(barrier)) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Arrives, and holds the phase open until loads have delivered `bytes`.
__device__ inline void barrier_expect(void* barrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(bytes)
               : "memory");
}

__device__ inline void barrier_wait(void* barrier, unsigned parity) {
  asm volatile(
      "{\n"
      ".reg .pred ended;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
      "@!ended bra again;\n"
      "}" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

// The instruction takes the innermost coordinate first.
__device__ inline void tma_load(void* to, const CUtensorMap& map, void* barrier, int row, int column) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], "
      "[%2];" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(barrier)), "r"(column), "r"(row)
      : "memory");
}

__device__ inline void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// d (64 x 64) += a (64 x 16) * b (64 x 16)^T, in f16 with f32 sums. `a` and `b` are matrix descriptors.
__device__ inline void wgmma(float (&d)[32], unsigned long long a, unsigned long long b) {
  // clang-format off
#define FOUR_SUMS(I) "+f"(d[I]), "+f"(d[I + 1]), "+f"(d[I + 2]), "+f"(d[I + 3])
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, %32, %33, 1, 1, 1, 0, 0;"
      : FOUR_SUMS(0), FOUR_SUMS(4), FOUR_SUMS(8), FOUR_SUMS(12), FOUR_SUMS(16), FOUR_SUMS(20), FOUR_SUMS(24), FOUR_SUMS(28)
      : "l"(a), "l"(b));
#undef FOUR_SUMS
  // clang-format on
}

// Waits for the products since `wgmma_begin`.
__device__ inline void wgmma_end() {
  asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
}

// Keeps the compiler from moving a use of the sums across a `wgmma_begin` or `wgmma_end`.
template <int PANELS>
__device__ inline void pin(float (&sums)[PANELS][32]) {
#pragma unroll
  for (int i = 0; i < PANELS * 32; ++i) asm volatile("" : "+f"(sums[i / 32][i % 32])::"memory");
}
