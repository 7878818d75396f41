// conv/gemm_tma_wgmma.cu with the operands swapped. A tile's columns are BLOCK_N neighbouring output pixels,
// running on over rows and images, and a slice is their inputs at one tap.
//
// Constants: those of conv/geometry.cuh, conv/tma_loads.cuh and conv/swapped_mainloop.cuh.
#include <conv/vocabulary.cuh>

#include "conv/swapped_mainloop.cuh"
#include "conv/tma_loads.cuh"

struct RunSource : PixelLoads {
  using Layout = KMajor<BLOCK_N>;
  static constexpr int TAPS = 1;
  static constexpr int SLICES = ::TAPS;
  static constexpr int LOADED_BYTES = BLOCK_N * LOADED_ROW_BYTES;
  static constexpr int BYTES = Layout::BYTES;

  static __device__ u32 tiles(const Conv& conv) { return ceil_div(static_cast<u32>(conv.pixels()), BLOCK_N); }
  static __device__ constexpr u32 tap_rows(u32) { return 0; }

  __device__ RunSource(const Conv& conv, u32 tile) : PixelLoads(conv, tile * BLOCK_N) {}

  __device__ __forceinline__ void load(void* to, const TensorMap& map, Mbarrier* done, u32 slice,
                                       int channel) const {
    issue(to, map, done, tap_at(slice), channel);
  }

  struct Columns : PixelRun {
    static constexpr int PIXELS = BLOCK_N;
    static constexpr u32 IMAGE_COLUMNS = OUT_D * OUT_H * OUT_W;
    static __device__ u32 place(u32 column) { return column; }

    __device__ Columns(const Conv& conv, u32 tile) : PixelRun{conv, tile * BLOCK_N} {}

    __device__ u32 first_column() const { return first_pixel; }
  };
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_swapped_wgmma(const __grid_constant__ TensorMap input_map,
                       const __grid_constant__ TensorMap weight_map,
                       const __grid_constant__ TensorMap operand_map,
                       const __grid_constant__ TensorMap output_map,
                       const __grid_constant__ ConvParams params) {
  WgmmaPipeline<SwappedMainloop<RunSource>>{{params}, {input_map, weight_map, operand_map, output_map}}.run();
}
