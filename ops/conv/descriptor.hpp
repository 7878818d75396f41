// From a convolution's descriptor to its checked geometry and signature.
#pragma once

#include "ops/conv/geometry.hpp"
#include "plan/fields.hpp"
#include "plan/strategy.hpp"

namespace kstamp::detail::conv {

/// Kernels count channels and coordinates in 32 bits, and run a tile or so past the last.
inline constexpr i64 max_extent = max_int32 - (i64{1} << 20);

/// What is computed. A gradient's `Geometry` is its forward problem's, with each gradient in the place of the
/// tensor that it is for. Pooling slides the same window as a depthwise convolution, and has no weight. The
/// weight of `linear` has no spatial axis, and its other tensors need none. The weight's outer axis is the
/// input channel in `transposed`, where `padding_end` may be negative.
enum class Pass { forward, linear, transposed, data_gradient, weight_gradient, pooling };

inline constexpr Spelling math_spellings[] = {{"exact", Math::exact}, {"tf32", Math::tf32}};

/// The fields from `dtype` to `math`, of a convolution or a transposed one.
template <class Descriptor>
void list_window_fields(Fields& fields, Descriptor& d) {
  fields.dtype(d.dtype);
  fields.layout(d.layout, Fields::optional);
  fields.integer("batch", d.batch, Fields::optional);
  fields.integer("in_channels", d.in_channels, Fields::required);
  fields.integer("out_channels", d.out_channels, Fields::required);
  fields.per_axis("input", d.input, Fields::required, 1);
  fields.per_axis("kernel", d.kernel, Fields::required, 1);
  fields.per_axis("stride", d.stride, Fields::optional, 1);
  fields.per_axis("padding", d.padding, Fields::optional, 1);
  fields.per_axis("padding_end", d.padding_end, Fields::optional, 1);
  fields.per_axis("dilation", d.dilation, Fields::optional, 1);
  fields.integer("groups", d.groups, Fields::optional);
  fields.one_of("math", d.math, math_spellings, Fields::optional);
}

/// The fields that every pass has, up to the epilogue.
void list_shape_fields(Fields& fields, ConvDescriptor& descriptor);

/// Throws unless the field's value is from `least` to `max_extent`.
void check_count(std::string_view field, i64 value, i64 least);
/// The same for each value of a per-axis list, which it writes out for `rank` axes. An empty list becomes
/// `fallback`.
void spell_out(std::string_view field, Dims& values, const Dims& fallback, std::size_t rank, i64 least);

/// Checks the descriptor, and writes every per-axis list out in full.
ConvDescriptor normalised(ConvDescriptor descriptor);

/// For a normalised descriptor. Fills `signature` in too. `output` has the output's extents where no window
/// decides them.
Geometry make_geometry(const ConvDescriptor& descriptor, Pass pass, Signature& signature,
                       const Dims& output = {});

/// For `Op::at_round_sizes`.
std::vector<ConvDescriptor> at_round_batches(const ConvDescriptor& descriptor, Rounding rounding);

/// `Op::derive`. Throws if the filter is larger than the padded input.
void derive_output(const Geometry& geometry, Sizes& sizes);

/// Refuses a call of a dynamic plan whose input has a spatial extent of 0.
void check_extents(const Geometry& geometry, const Call& call);

}  // namespace kstamp::detail::conv
