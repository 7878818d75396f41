#include "ops/conv_gradient/strategies.hpp"

#include "ops/conv/pixel_runs.hpp"
#include "ops/conv_gradient/lowering.hpp"

namespace kstamp::detail::conv {

namespace {

using AddWithFilter = void (*)(Strategies&, const Geometry&, const Target&, Filter);

AddFamilies with_filter(AddWithFilter add, Filter filter) {
  return [=](Strategies& strategies, const Geometry& geometry, const Target& target) {
    add(strategies, geometry, target, filter);
  };
}

}  // namespace

double data_gradient_bytes(const Geometry& g) {
  // An input that no tap reads still gets its zero.
  i64 result_bytes = g.input.element_bytes;
  for (const Operand& operand : g.element_operands()) result_bytes += operand.element_bytes;
  const double read = real(g.pixels() * g.out_channels) + real(g.out_channels * g.taps() * g.group_in());
  return read * real(g.element_bytes()) + real(g.batch * volume(g.in) * g.in_channels) * real(result_bytes);
}

Strategies data_gradient_strategies(const Geometry& geometry, const Target& target) {
  Strategies strategies;
  Geometry flipped = reversed(geometry);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const i64 reach = (geometry.kernel[axis] - 1) * geometry.dilation[axis];
    flipped.padding[axis] = reach - geometry.padding[axis];
    flipped.padding_end[axis] = reach - geometry.padding_end[axis];
  }
  const auto as_forward = [&](const AddFamilies& add, Layout filter = Layout::channels_last) {
    add_adapted(strategies, std::make_shared<const Lowering>(geometry, filter), target, add);
  };
  // wgmma transposes only 16-bit weights, and a group's weights are no box of the filter.
  const bool reads_filter_in_place = geometry.dtype != DType::f32 && geometry.groups == 1;
  const bool is_strided = geometry.stride != Triple{1, 1, 1};
  // A depthwise filter needs only to be read backwards.
  const bool is_read_backwards = geometry.group_in() == 1 && geometry.group_out() == 1 && !is_strided &&
                                 std::ranges::min(flipped.padding) >= 0 &&
                                 std::ranges::min(flipped.padding_end) >= 0 && volume(geometry.in) > 0;
  const auto add_for_depthwise = [&](AddWithFilter add) {
    if (!is_read_backwards) return as_forward(with_filter(add, Filter::plain));
    add_adapted(strategies, as_it_is(flipped), target, with_filter(add, Filter::flipped));
  };
  add_few_rows(strategies, flipped, target, Filter::flipped);
  const auto add_gemms = [&] {
    if (geometry.dtype == DType::f32 && !is_strided) {
      as_forward(add_gemm_tma_wgmma);
    } else {
      add_data_wgmma(strategies, geometry, target);
    }
    if (is_strided) add_adapted(strategies, through_channels_last(geometry, true), target, add_data_wgmma);
    add_subpixel_wgmma(strategies, geometry, target);
  };
  if (geometry.dtype != DType::f32) add_gemms();
  // Where taps skip pixels, a channels-last buffer for a channels-first result would hold mostly zeros.
  const bool skips_pixels = has_pixels_innermost(geometry.input) && geometry.taps() < volume(geometry.stride);
  if (reads_filter_in_place && skips_pixels) {
    as_forward(with_filter(add_sliced_wgmma, Filter::plain));
  } else if (reads_filter_in_place) {
    add_sliced_wgmma(strategies, flipped, target, Filter::flipped);
  }
  // With so few channels to a group, memory sets the pace, and a pass that sorts phases would triple its
  // load.
  const bool is_thin = geometry.group_in() * geometry.group_out() < 32;
  if (is_thin && is_strided) add_data_direct(strategies, geometry, target);
  add_for_depthwise(add_depthwise);
  as_forward(add_grouped_mma);
  add_for_depthwise(add_depthwise_planes);
  as_forward(add_depthwise_large);
  as_forward(add_packed_grouped_mma);
  if (is_thin && !is_strided) add_data_direct(strategies, geometry, target);
  as_forward(add_patch_wgmma, Layout::channels_first);
  if (geometry.dtype == DType::f32) add_gemms();
  if (geometry.dtype == DType::f32 && geometry.groups == 1)
    add_swapped_wgmma(strategies, flipped, target, Filter::flipped);
  if (!reads_filter_in_place) as_forward(with_filter(add_sliced_wgmma, Filter::plain));
  add_per_group(strategies, geometry, target, least_group_operations, data_gradient_strategies);
  as_forward(add_gemm_mma);
  // It adds terms in the filter's order, which should be the order in which they lie in `grad_output`.
  as_forward(add_direct_tiled, nearest_layout(geometry.output));
  if (!is_thin) add_data_direct(strategies, geometry, target);
  return strategies;
}

Strategies weight_gradient_strategies(const Geometry& geometry, const Target& target) {
  Strategies strategies;
  add_weight_planar(strategies, geometry, target);
  add_weight_wgmma(strategies, geometry, target);
  add_adapted(strategies, unfolded(geometry), target, add_weight_wgmma);
  // Each group also pays for a launch that adds its parts.
  add_per_group(strategies, geometry, target, 2 * least_group_operations, weight_gradient_strategies);
  add_weight_depthwise(strategies, geometry, target);
  add_weight_grouped(strategies, geometry, target);
  add_weight_gemm(strategies, geometry, target);
  return strategies;
}

}  // namespace kstamp::detail::conv
