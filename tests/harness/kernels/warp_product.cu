// One warp computes d (16x16) = a (16 x 32 bytes) * b (16 x 32 bytes)^T through cp.async, ldmatrix and mma.
// Rows of b from `b_rows` on count as zero. Expects the element type T.
#include <common/types.cuh>
#include <ptx/async_copy.cuh>
#include <ptx/matrix.cuh>
#include <ptx/mma.cuh>

extern "C" __global__ void product(const u8* a, const u8* b, int b_rows, f32* d, bool waits_for_b) {
  const int lane = threadIdx.x;
  u8* const shared_a = dynamic_shared();
  u8* const shared_b = shared_a + 512;
  copy_async<16>(shared_a + 16 * lane, a + 16 * lane, true);
  copy_async_commit();
  copy_async<8>(shared_b + 16 * lane, b + 16 * lane, lane / 2 < b_rows);
  copy_async<4>(shared_b + 16 * lane + 8, b + 16 * lane + 8, lane / 2 < b_rows);
  copy_async<4>(shared_b + 16 * lane + 12, b + 16 * lane + 12, lane / 2 < b_rows);
  copy_async_commit();

  copy_async_wait<1>();
  __syncwarp();
  // Each 8x8 matrix of a is transposed in place, and read back transposed.
  u8* const row_of_a = shared_a + lane % 16 * 32 + lane / 16 * 16;
  Vector<u16, 8> column;
  for (int i = 0; i < 8; ++i)
    column.at[i] = reinterpret_cast<const u16*>(row_of_a + (i - lane % 8) * 32)[lane % 8];
  __syncwarp();
  *reinterpret_cast<Vector<u16, 8>*>(row_of_a) = column;
  __syncwarp();
  const Vector<u32, 4> from_a = load_matrices_transposed(row_of_a);
  if (waits_for_b) copy_async_wait<0>();
  __syncwarp();
  const Vector<u32, 4> from_b = load_matrices(shared_b + lane % 16 * 32 + lane / 16 * 16);

  for (int half = 0; half < 2; ++half) {
    f32 sums[4] = {};
    if (half == 0 || sizeof(T) == 4) {
      mma<T>(sums, from_a, from_b.at[half], from_b.at[half + 2]);
    } else if constexpr (sizeof(T) == 2) {
      mma_half<T>(sums, from_a.at[0], from_a.at[1], from_b.at[1]);
      mma_half<T>(sums, from_a.at[2], from_a.at[3], from_b.at[3]);
    }
    for (int i = 0; i < 4; ++i) d[(lane / 4 + i / 2 * 8) * 16 + half * 8 + lane % 4 * 2 + i % 2] = sums[i];
  }
}
