#include "ops/conv/strategies.hpp"

#include "ops/conv/adapter.hpp"

namespace kstamp::detail::conv {

void add_packed_grouped_mma(Strategies& strategies, const Geometry& geometry, const Target& target) {
  add_adapted(strategies, through_channels_last(geometry), target, add_grouped_mma);
}

void add_sliced_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target, Filter filter) {
  for (const auto add : {add_halo_wgmma, add_swapped_wgmma, add_planar_wgmma, add_stacked_wgmma})
    add(strategies, geometry, target, filter);
}

Strategies all_strategies(const Geometry& geometry, const Target& target) {
  Strategies strategies;
  add_few_rows(strategies, geometry, target, Filter::plain);
  add_stem(strategies, geometry, target);
  add_depthwise(strategies, geometry, target, Filter::plain);
  add_grouped_mma(strategies, geometry, target);
  add_depthwise_planes(strategies, geometry, target, Filter::plain);
  add_depthwise_large(strategies, geometry, target);
  add_packed_grouped_mma(strategies, geometry, target);
  add_patch_wgmma(strategies, geometry, target);
  add_gemm_tma_wgmma(strategies, geometry, target);
  add_sliced_wgmma(strategies, geometry, target, Filter::plain);
  add_per_group(strategies, geometry, target, least_group_operations, all_strategies);
  add_adapted(strategies, unfolded(geometry), target,
              [](Strategies& all, const Geometry& g, const Target& t) {
                add_gemm_tma_wgmma(all, g, t);
                add_swapped_wgmma(all, g, t, Filter::plain);
              });
  add_gemm_mma(strategies, geometry, target);
  add_direct_tiled(strategies, geometry, target);
  return strategies;
}

std::string tensor_core_refusal(const Geometry& geometry, const Target& target) {
  if (geometry.dtype == DType::f64) return "computes on tensor cores in f32, so it cannot take f64";
  if (geometry.dtype == DType::f32 && geometry.math != Math::tf32) {
    return "computes on tensor cores, so it takes f32 only with \"math\": \"tf32\"";
  }
  const int least = geometry.dtype == DType::f16 ? 75 : 80;
  if (target.compute_capability < least) {
    return text("needs sm_{} or later for {}, but the target is {}", least, to_string(geometry.dtype),
                target.architecture());
  }
  if (geometry.in_channels == 0) return "needs at least one input channel";
  return {};
}

}  // namespace kstamp::detail::conv
