// Single TMA transfers, by blocks of one warp. The loads copy their box out of shared memory as it lies
// there, with 0x55 where they wrote nothing.
#include <common/types.cuh>
#include <ptx/matrix.cuh>
#include <ptx/tma.cuh>

template <class Issue>
__device__ void load_box(u8* out, int bytes, int expected_bytes, Issue issue) {
  u8* const box = dynamic_shared();
  Mbarrier* const done = reinterpret_cast<Mbarrier*>(box + bytes);
  for (int i = threadIdx.x; i < bytes; i += 32) box[i] = 0x55;
  fence_async_shared();
  __syncthreads();
  if (threadIdx.x == 0) {
    mbarrier_init(done, 1);
    fence_async_shared();
    mbarrier_expect(done, expected_bytes);
    issue(box, done);
  }
  __syncthreads();
  mbarrier_wait(done, 0);
  for (int i = threadIdx.x; i < bytes; i += 32) out[i] = box[i];
}

extern "C" __global__ void load_tiled(const __grid_constant__ TensorMap map, u8* out, int bytes,
                                      int expected_bytes, int x, int y, int z) {
  load_box(out, bytes, expected_bytes, [&](u8* box, Mbarrier* done) { tma_load(box, map, done, x, y, z); });
}

extern "C" __global__ void load_im2col(const __grid_constant__ TensorMap map, u8* out, int bytes, int rank,
                                       int channel, int n, Spatial pixel, Spatial offset) {
  load_box(out, bytes, bytes, [&](u8* box, Mbarrier* done) {
    if (rank == 1) tma_load_im2col<1>(box, map, done, channel, n, pixel, offset);
    if (rank == 2) tma_load_im2col<2>(box, map, done, channel, n, pixel, offset);
    if (rank == 3) tma_load_im2col<3>(box, map, done, channel, n, pixel, offset);
  });
}

// Stores a box of 16x16 16-bit values, under a 32-byte swizzle, whose element (r, c) is 100 r + c.
extern "C" __global__ void store(const __grid_constant__ TensorMap map, int x, int y, bool fences, bool waits,
                                 bool meets_after) {
  const int lane = threadIdx.x;
  u8* const box = dynamic_shared();
  Vector<u32, 4> matrices;
  for (int i = 0; i < 4; ++i) {
    const u32 first = (lane / 4 + i % 2 * 8) * 100 + lane % 4 * 2 + i / 2 * 8;
    matrices.at[i] = first | (first + 1) << 16;
  }
  const int row = lane % 16;
  store_matrices(box + row * 32 + (lane / 16 ^ row / 4 % 2) * 16, matrices);
  if (fences) fence_async_shared();
  __syncthreads();
  if (lane == 0) {
    tma_store(map, box, x, y);
    tma_store_commit();
    if (waits) tma_store_wait_read<0>();
  }
  if (meets_after) __syncthreads();
  if (lane > 0) box[lane] = 0x55;
}
