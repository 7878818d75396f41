// What TMA can take of a convolution, and its tensor maps. The device side is templates/conv/tma_loads.cuh.
#pragma once

#include <algorithm>
#include <string>

#include "ops/conv/repack.hpp"

namespace kstamp::detail::conv {

/// Along any axis of a box.
inline constexpr i64 max_box = 256;

/// Why no layout would let TMA load this problem, continuing "strategy NAME ..."; empty if one would.
std::string tma_refusal(const Geometry& geometry, const Target& target);

/// The same, leaving the target and the groups aside.
std::string im2col_refusal(const Geometry& geometry);

/// Whether the operand is contiguous along `inner_axis`, with every other stride a multiple of 16 bytes.
bool tma_can_address(const Operand& operand, std::size_t inner_axis = channel_axis);

/// Whether TMA can address the operand as (pixel, channel, image).
bool has_whole_planes(const Operand& operand);

/// Why TMA cannot load the input's planes as the operand of a matrix product; empty if it can.
std::string planes_refusal(const Geometry& geometry, const Target& target);

/// A step is at least 32 bytes of one tap, so with a stem's few channels it is mostly zeros.
inline bool fills_tma_rows(const Geometry& g) {
  return g.in_channels * g.element_bytes() > 16 || g.taps() == 1;
}

/// The operands that TMA cannot read as they are.
Repack tma_repack(const Geometry& geometry);

/// Whether output pixel i reads input pixel i alone, so that the input is a plain matrix: POINTWISE.
bool is_pointwise(const Geometry& geometry);

/// Whether TMA can address the operand as a matrix of (channel, pixel).
bool is_matrix(const Geometry& geometry, const Operand& operand);

/// Whether TMA can write the output, and read its staged operand, as matrices of (channel, pixel). A store
/// writes whole 16 bytes, so a pixel's channels must end on them.
bool tma_can_store(const Geometry& geometry);

/// Whether a product whose rows are pixels writes whole sectors straight from its registers.
bool fragments_fill_sectors(const Geometry& geometry);

/// A box of `rows` by `columns` channels, swizzled over `swizzle_bytes`.
struct Box {
  i64 rows = 0;
  i64 columns = 0;
  i64 swizzle_bytes = 0;
};

/// The box of templates/conv/channel_rows.cuh: `rows` of `block_k` input channels, or of all where those are
/// fewer.
Box channel_rows(const Geometry& geometry, i64 rows, i64 block_k);

/// The box of `MnMajor`: `rows` of a panel of channels, or of all `channels` where those are fewer.
inline Box panel_box(const Geometry& g, i64 rows, i64 panel, i64 channels) {
  return {rows, std::min(panel, round_up(channels, 16 / g.element_bytes())), g.element_bytes() * panel};
}

// For a geometry that needs no more repacking.
jit::TensorMapSpec input_map(const Geometry& geometry, const ConvParams& params, const Box& box);
jit::TensorMapSpec im2col_map(const Geometry& geometry, const ConvParams& params, const Box& box);
jit::TensorMapSpec weight_map(const Geometry& geometry, const Box& box);
/// A channels-first input as (width, height, channel, image); `box` is channels, height and width.
jit::TensorMapSpec planes_map(const Geometry& geometry, const ConvParams& params, const Triple& box);
/// A channels-last operand of fixed extents as (channel, width, height, depth, image). The box's rows are
/// `height` by `width` pixels.
jit::TensorMapSpec patches_map(const Geometry& geometry, const Operand& operand, i64 batch, i64 height,
                               i64 width, const Box& box);
/// An operand with one row an image, as (pixel, channel, image). The box's rows are channels.
jit::TensorMapSpec spans_map(const Geometry& geometry, const Operand& operand, i64 batch, const Box& box);
/// Dense channels-first filters as a matrix of (channel and tap, output channel).
jit::TensorMapSpec filter_rows_map(const Geometry& geometry, const Box& box);
/// An operand of the products that `is_matrix`. TMA rounds f32 to TF32 as it loads it.
jit::TensorMapSpec matrix_map(const Geometry& geometry, const Operand& operand, const ConvParams& params,
                              const Box& box);
/// The same with no rounding, for the output or its staged operand.
jit::TensorMapSpec output_map(const Geometry& geometry, const Operand& operand, const ConvParams& params,
                              const Box& box);

}  // namespace kstamp::detail::conv
