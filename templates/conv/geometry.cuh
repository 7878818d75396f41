// A convolution's extents and addresses, whether stamped or passed at launch.
//
// The constants of every convolution template:
//   T, OUTPUT_T                the element type of the input and the weight, and that of the output
//   TF32                       whether f32 operands may be rounded to TF32
//   RANK                       spatial axes, 1 to 3
//   IN_CHANNELS, OUT_CHANNELS  over all GROUPS
//   IN_D/H/W, OUT_D/H/W        extents, or -1 where they come with the launch
//   KD, KH, KW, STRIDE_D/H/W, PAD_D/H/W, DILATION_D/H/W
//   INPUT, WEIGHT, OUTPUT      their `Strides`
//   EPILOGUE, EPILOGUE_*       the epilogue's code and operands: see plan/expression.hpp
// A padded extent, and so every coordinate, fits an int. Offsets and pixel counts may not.
#pragma once

#include "conv/params.cuh"
#include "conv/vocabulary.cuh"

using Acc = Accumulator<T>;
using ConvParams = ConvParamsWith<OperandWord, larger(EPILOGUE_WORDS, 1)>;
using PixelOperands = EPILOGUE_PIXEL_OPERANDS;

constexpr int TAPS = KD * KH * KW;
constexpr int GROUP_IN = IN_CHANNELS / GROUPS;
constexpr int GROUP_OUT = OUT_CHANNELS / GROUPS;

// A position in the output, or in the input, where it may lie in the padding.
struct Pixel {
  int n, d, h, w;
};

// A filter position.
struct Tap {
  int d, h, w;
};

__device__ __forceinline__ Tap tap_at(u32 index) {
  return {KD == 1 ? 0 : static_cast<int>(index / (KH * KW)), static_cast<int>(index / KW % KH),
          static_cast<int>(index % KW)};
}

__device__ __forceinline__ i64 weight_offset(int out_channel, Tap tap, int channel_in_group) {
  return out_channel * WEIGHT::OUTER + tap.d * WEIGHT::D + tap.h * WEIGHT::H + tap.w * WEIGHT::W +
         channel_in_group * WEIGHT::C;
}

// The input pixel that an output pixel reads at a tap.
__device__ __forceinline__ Pixel source_of(Pixel out, Tap tap = {0, 0, 0}) {
  return {out.n, out.d * STRIDE_D - PAD_D + tap.d * DILATION_D, out.h * STRIDE_H - PAD_H + tap.h * DILATION_H,
          out.w * STRIDE_W - PAD_W + tap.w * DILATION_W};
}

// The pixel at a position that counts columns, then rows, planes and images. Index is u32 where the count
// allows, since it divides faster than u64.
template <class Index>
__device__ __forceinline__ Pixel pixel_in(Index index, Index depth, Index height, Index width) {
  const Index row = index / width;
  const Index plane = row / height;
  const Index image = plane / depth;
  return {static_cast<int>(image), static_cast<int>(plane - image * depth),
          static_cast<int>(row - plane * height), static_cast<int>(index - row * width)};
}

// Where a result lies in the output and in the epilogue's pixel operands, in elements.
struct ResultOffsets {
  i64 output;
  PixelOperands::Offsets operands;

  __device__ __forceinline__ ResultOffsets operator+(const ResultOffsets& other) const {
    return {output + other.output, operands + other.operands};
  }
};

struct Conv {
  const ConvParams& params;

  __device__ int in_d() const { return IN_D < 0 ? params.in[0] : IN_D; }
  __device__ int in_h() const { return IN_H < 0 ? params.in[1] : IN_H; }
  __device__ int in_w() const { return IN_W < 0 ? params.in[2] : IN_W; }
  __device__ int out_d() const { return OUT_D < 0 ? params.out[0] : OUT_D; }
  __device__ int out_h() const { return OUT_H < 0 ? params.out[1] : OUT_H; }
  __device__ int out_w() const { return OUT_W < 0 ? params.out[2] : OUT_W; }

  __device__ const T* input() const { return static_cast<const T*>(params.input); }
  __device__ const T* weight() const { return static_cast<const T*>(params.weight); }
  __device__ PixelOperands::Pointers operands() const { return PixelOperands::start(params.operands); }
  __device__ OUTPUT_T* output() const { return static_cast<OUTPUT_T*>(params.output); }

  // The number of output pixels, and the one at an index.
  __device__ i64 pixels() const { return params.batch * out_d() * out_h() * out_w(); }
  template <class Index>
  __device__ Pixel pixel(Index index) const {
    return pixel_in<Index>(index, out_d(), out_h(), out_w());
  }

  __device__ bool in_input(Pixel at) const {
    return static_cast<u32>(at.d) < static_cast<u32>(in_d()) &&
           static_cast<u32>(at.h) < static_cast<u32>(in_h()) &&
           static_cast<u32>(at.w) < static_cast<u32>(in_w());
  }

  __device__ i64 input_offset(Pixel at) const { return offset<INPUT>(params.input_strides, at); }
  __device__ i64 input_channel_stride() const { return stride<INPUT::C>(params.input_strides[4]); }
  __device__ i64 output_channel_stride() const { return stride<OUTPUT::C>(params.output_strides[4]); }

  // From a result to the one so many channels on.
  __device__ ResultOffsets channel_step(i64 channels) const {
    return {channels * output_channel_stride(), PixelOperands::of_channels(params.operands, channels)};
  }

  // Where channel 0 of an output pixel lies.
  __device__ ResultOffsets offsets(Pixel at) const {
    return {offset<OUTPUT>(params.output_strides, at),
            PixelOperands::of_pixel(params.operands, at.n, at.d, at.h, at.w)};
  }

  template <class Index>
  __device__ ResultOffsets offsets_at(Index index) const {
    const ResultOffsets general = offsets(pixel(index));
    return {OUTPUT::PIXEL > 0 ? static_cast<i64>(index) * OUTPUT::PIXEL : general.output,
            PixelOperands::of_index(index, general.operands)};
  }

 private:
  template <i64 STAMPED>
  static __device__ i64 stride(i64 passed) {
    return STAMPED < 0 ? passed : STAMPED;
  }

  template <class S>
  static __device__ i64 offset(const i64 (&passed)[5], Pixel at) {
    return at.n * stride<S::OUTER>(passed[0]) + at.d * stride<S::D>(passed[1]) +
           at.h * stride<S::H>(passed[2]) + at.w * stride<S::W>(passed[3]);
  }
};
