// d (M x N) = a (M x K) * b^T on gemm/wgmma_pipeline.cuh, with none of a convolution's headers.
// Expects the constants of gemm/wgmma_operands.cuh, and N and K.
#include <common/types.cuh>

#include "gemm/wgmma_operands.cuh"

struct PlainMainloop : MainloopDefaults {
  struct Problem {
    u32 rows;
    f32* d;
    struct {
      bool backwards;
    } params;
  };
  struct Maps {
    const TensorMap& a;
    const TensorMap& b;
  };
  using Mma = SharedMma<KMajor<BLOCK_M>, KMajor<BLOCK_N>>;
  static constexpr int STAGE_BYTES = Mma::BYTES;
  static constexpr int COLUMN_TILES = N / BLOCK_N;

  static __device__ void prefetch(const Maps&) {}
  static __device__ u32 row_tiles(const Problem& problem) { return problem.rows / BLOCK_M; }
  static __device__ u32 steps(const Problem&, const WorkTile&) { return K / BLOCK_K; }

  struct Loader {
    const Maps& maps;
    const WorkTile& work;
    int k;

    __device__ Loader(const Problem&, const Maps& all_maps, const WorkTile& own_work, u32 first_step)
        : maps(all_maps), work(own_work), k(first_step * BLOCK_K) {}

    __device__ void issue_next(u8* stage, Mbarrier* full) {
      mbarrier_expect(full, STAGE_BYTES);
      tma_load(stage, maps.a, full, k, work.row_tile * BLOCK_M);
      tma_load(stage + KMajor<BLOCK_M>::BYTES, maps.b, full, k, work.column);
      k += BLOCK_K;
    }
  };

  struct Rows {
    u32 first;

    __device__ Rows(const Problem&, const WorkTile& work, int first_row)
        : first(work.row_tile * BLOCK_M + first_row) {}
  };

  struct Output {
    static constexpr int BUFFER_BYTES = 0;
    struct Shared {
      __device__ void set_up() {}
    };

    f32* d;

    __device__ Output(const Problem& problem, const Maps&, u8*, Shared&, int, bool) : d(problem.d) {}

    __device__ void prepare(const Rows&, int) {}
    __device__ void drain() const {}
    __device__ __forceinline__ void store(const Accumulators& acc, const Rows& rows, int column) const {
      static_assert(SLABS == 1);
#pragma unroll
      for (int i = 0; i < BLOCK_N / 2; ++i)
        d[(rows.first + wgmma_row(i / 2 % 2)) * N + column + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2] =
            acc[0][i];
    }
  };
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    plain_gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, u32 rows, f32* d,
               bool backwards) {
  WgmmaPipeline<PlainMainloop>{{rows, d, {backwards}}, {a, b}}.run();
}
