// Layout correction: copies some of the input, the output's gradient and the weights to dense channels-last
// buffers in which each pixel is a whole number of 16-byte vectors, with zeros after the last channel.
//
// Constants: those of conv/geometry.cuh, which describe the sources, and
//   INPUT_COPY, OUTPUT_COPY, WEIGHT_COPY  each a `CopyShape`, or void for an operand that is not copied
//   FOLD_WIDTH   whether a pixel of the input's copy holds the KW input pixels that one output column reads
//   PAD_GROUPS   whether each group of an image, and not only the last, is filled up to whole vectors
//   FILTERS_ADJOIN  whether the weights of neighbouring output channels lie closest together
#include <conv/tile_copy.cuh>
#include <conv/vocabulary.cuh>

#include "conv/geometry.cuh"

// Division in 64 bits is several times slower.
__device__ __forceinline__ Pixel pixel_at(u64 index, u32 depth, u32 height, u32 width) {
  return index >> 32 == 0 ? pixel_in<u32>(index, depth, height, width)
                          : pixel_in<u64>(index, depth, height, width);
}

template <bool IS_OUTPUT>
struct ImageSource {
  using Steps = Choose<IS_OUTPUT, OUTPUT, INPUT>;
  static constexpr int SEGMENTS = PAD_GROUPS ? GROUPS : 1;
  static constexpr int CHANNELS = (IS_OUTPUT ? OUT_CHANNELS : IN_CHANNELS) / SEGMENTS;
  static constexpr int DEPTH = smaller(Steps::VECTOR, CHANNELS & -CHANNELS);
  static constexpr i64 D = IS_OUTPUT ? OUT_D : IN_D, H = IS_OUTPUT ? OUT_H : IN_H,
                       W = IS_OUTPUT ? OUT_W : IN_W;
  // Whether an image is as good as one row, of a known length.
  static constexpr bool IS_ONE_ROW = W > 1 && H > 0 && D > 0 && H* W < (1 << 30) / D &&
                                     (H == 1 || Steps::H == W * Steps::W) &&
                                     (D == 1 || Steps::D == H * W * Steps::W);
  const Conv& conv;

  __device__ u64 pixels() const {
    return IS_OUTPUT ? conv.pixels() : conv.params.batch * conv.in_d() * conv.in_h() * conv.in_w();
  }
  __device__ u64 line(u64 pixel) const { return pixel; }
  __device__ i64 offset(Pixel at) const {
    return IS_OUTPUT ? conv.offsets(at).output : conv.input_offset(at);
  }
  __device__ i64 offset(u64 first, u32 pixel) const {
    if constexpr (Steps::PIXEL > 0) return static_cast<i64>(first + pixel) * Steps::PIXEL;
    if constexpr (IS_ONE_ROW) {
      constexpr u32 PLANE = IS_ONE_ROW ? D * H * W : 1;
      const u32 place = static_cast<u32>(first % PLANE) + pixel;
      return offset({static_cast<int>(first / PLANE + place / PLANE), 0, 0, static_cast<int>(place % PLANE)});
    }
    return offset(IS_OUTPUT ? pixel_at(first + pixel, conv.out_d(), conv.out_h(), conv.out_w())
                            : pixel_at(first + pixel, conv.in_d(), conv.in_h(), conv.in_w()));
  }
  __device__ StridedChannels<T> at(u64 first, u32 pixel, u32 channel) const {
    const T* const image = static_cast<const T*>(IS_OUTPUT ? conv.params.output : conv.params.input);
    const i64 stride = IS_OUTPUT ? conv.output_channel_stride() : conv.input_channel_stride();
    return {image + offset(first, pixel) + channel * stride, stride};
  }
};

// For fixed extents.
struct FoldedSource {
  static constexpr int CHANNELS = KW * IN_CHANNELS;
  static constexpr int SEGMENTS = 1;
  static constexpr int DEPTH = ImageSource<false>::DEPTH;
  const Conv& conv;

  struct Window {
    const T* start;
    int column;
    u32 channel;

    __device__ int shift(int i) const { return (channel + i) / IN_CHANNELS * DILATION_W; }
    __device__ bool holds(int i) const {
      return static_cast<u32>(column + shift(i)) < static_cast<u32>(IN_W);
    }
    __device__ const T* address(int i) const {
      if constexpr (DILATION_W * INPUT::W == IN_CHANNELS * INPUT::C)
        return start + channel * INPUT::C + i * INPUT::C;
      return start + (shift(i) * INPUT::W + (channel + i) % IN_CHANNELS * INPUT::C);
    }
  };

  __device__ u64 pixels() const { return conv.params.batch * IN_D * IN_H * OUT_W; }
  __device__ u64 line(u64 pixel) const { return pixel; }
  __device__ Window at(u64 start, u32 pixel, u32 channel) const {
    Pixel first = pixel_at(start + pixel, IN_D, IN_H, OUT_W);
    first.w = first.w * STRIDE_W - PAD_W;
    return {conv.input() + conv.input_offset(first), first.w, channel};
  }
};

struct WeightSource {
  static constexpr int SEGMENTS = 1;
  static constexpr int CHANNELS = GROUP_IN;
  static constexpr int DEPTH = smaller(WEIGHT::VECTOR, CHANNELS & -CHANNELS);
  using Index = Choose<(u64{OUT_CHANNELS} * TAPS >> 32 == 0), u32, u64>;
  const Conv& conv;

  static __device__ u32 filter(Index pixel) { return FILTERS_ADJOIN ? pixel % OUT_CHANNELS : pixel / TAPS; }
  static __device__ u32 tap(Index pixel) { return FILTERS_ADJOIN ? pixel / OUT_CHANNELS : pixel % TAPS; }

  __device__ u64 pixels() const { return u64{OUT_CHANNELS} * TAPS; }
  __device__ u64 line(u64 pixel) const {
    return FILTERS_ADJOIN ? Index{filter(pixel)} * TAPS + tap(pixel) : pixel;
  }
  __device__ StridedChannels<T> at(u64 first, u32 pixel, u32 channel) const {
    return {conv.weight() + weight_offset(filter(first + pixel), tap_at(tap(first + pixel)), channel),
            WEIGHT::C};
  }
};

template <class Shape, class Source>
__device__ __forceinline__ void copy_operand(u32 block, const Conv& conv, T* to) {
  if constexpr (!is_same<Shape, void>) copy_tile<Shape>(block, Source{conv}, to);
}

// The input's blocks are those below `input_end`, and the output's the rest of those below `output_end`.
extern "C" __global__ void __launch_bounds__(COPY_THREADS)
    conv_repack(const __grid_constant__ ConvParams params, T* packed_input, T* packed_output,
                T* packed_weight, u32 input_end, u32 output_end) {
  const Conv conv{params};
  // Backwards, since the L2 cache holds the end of what the kernel before wrote, and should hold the start of
  // what the next one reads.
  const u32 block = gridDim.x - 1 - blockIdx.x;
  wait_for_prior_kernel();
  release_next_kernel();
  if (block < input_end) {
    copy_operand<INPUT_COPY, Choose<FOLD_WIDTH, FoldedSource, ImageSource<false>>>(block, conv, packed_input);
  } else if (block < output_end) {
    copy_operand<OUTPUT_COPY, ImageSource<true>>(block - input_end, conv, packed_output);
  } else {
    copy_operand<WEIGHT_COPY, WeightSource>(block - output_end, conv, packed_weight);
  }
}
