// Pointwise convolution of a 16-bit channels-first input on Hopper, which TMA reads where it lies and wgmma
// transposes.
//
// Each image's pixels are cut into spans of 64, the last of which may be short. A tile's columns are
// BLOCK_N / 64 spans, running on over images. The maps are (pixel, channel, image).
//
// Constants: those of conv/geometry.cuh and conv/swapped_mainloop.cuh.
#include <conv/vocabulary.cuh>

#include "conv/swapped_mainloop.cuh"

constexpr u32 SPAN = 64;
constexpr u32 IMAGE_PIXELS = OUT_D * OUT_H * OUT_W;
constexpr u32 IMAGE_SPANS = ceil_div(IMAGE_PIXELS, SPAN);
constexpr u32 TILE_SPANS = BLOCK_N / SPAN;
static_assert(sizeof(T) == 2 && TAPS == 1 && BLOCK_N % SPAN == 0);

// A tile's spans. In shared memory each is a panel of CHANNELS rows.
template <int CHANNELS>
struct Spans {
  u32 first;

  __device__ u32 image(u32 span) const { return (first + span) / IMAGE_SPANS; }
  __device__ u32 pixel(u32 span) const { return (first + span) % IMAGE_SPANS * SPAN; }

  __device__ __forceinline__ void load(void* to, const TensorMap& map, Mbarrier* done, int channel) const {
#pragma unroll
    for (u32 span = 0; span < TILE_SPANS; ++span)
      tma_load(static_cast<T*>(to) + span * SPAN * CHANNELS, map, done, pixel(span), channel, image(span));
  }
  __device__ __forceinline__ void store(const TensorMap& map, const void* from, int channel) const {
#pragma unroll
    for (u32 span = 0; span < TILE_SPANS; ++span)
      tma_store(map, static_cast<const T*>(from) + span * SPAN * CHANNELS, pixel(span), channel, image(span));
  }
};

struct SpanSource {
  using Cluster = TileCluster<1, 1>;
  using Layout = MnMajor<BLOCK_N, SPAN>;
  static constexpr int TAPS = 1;
  static constexpr int SLICES = 1;
  static constexpr int LOADED_BYTES = Layout::BYTES;
  static constexpr int BYTES = LOADED_BYTES;

  static __device__ u32 tiles(const Conv& conv) {
    return ceil_div(static_cast<u32>(conv.params.batch) * IMAGE_SPANS, TILE_SPANS);
  }
  static __device__ constexpr u32 tap_rows(u32) { return 0; }

  Spans<BLOCK_K> spans;

  __device__ SpanSource(const Conv&, u32 tile) : spans{tile * TILE_SPANS} {}

  __device__ __forceinline__ void load(void* to, const TensorMap& map, Mbarrier* done, u32,
                                       int channel) const {
    spans.load(to, map, done, channel);
  }

  struct Columns : Spans<OUTPUT_PANEL> {
    static constexpr int PIXELS = BLOCK_N;
    static constexpr u32 IMAGE_COLUMNS = IMAGE_SPANS * SPAN;
    const Conv& conv;

    __device__ Columns(const Conv& problem, u32 tile)
        : Spans<OUTPUT_PANEL>{tile * TILE_SPANS}, conv(problem) {}

    __device__ u32 first_column() const { return first * SPAN; }
    __device__ u32 pixel_of(u32 column) const { return pixel(column / SPAN) + column % SPAN; }
    __device__ bool holds(u32 column) const {
      return image(column / SPAN) < conv.params.batch && pixel_of(column) < IMAGE_PIXELS;
    }
    __device__ ResultOffsets offsets(u32 column) const {
      return conv.offsets_at(image(column / SPAN) * IMAGE_PIXELS + pixel_of(column));
    }
  };
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_planar_wgmma(const __grid_constant__ TensorMap input_map,
                      const __grid_constant__ TensorMap weight_map,
                      const __grid_constant__ TensorMap operand_map,
                      const __grid_constant__ TensorMap output_map,
                      const __grid_constant__ ConvParams params) {
  WgmmaPipeline<SwappedMainloop<SpanSource>>{{params}, {input_map, weight_map, operand_map, output_map}}
      .run();
}
