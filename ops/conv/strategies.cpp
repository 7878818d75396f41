#include "ops/conv/strategies.hpp"

namespace kstamp::detail::conv {

Strategies all_strategies(const Geometry& geometry, const Target& target) {
  Strategies strategies;
  add_few_rows(strategies, geometry, target);
  add_stem(strategies, geometry, target);
  add_depthwise(strategies, geometry, target);
  add_grouped_mma(strategies, geometry, target);
  add_depthwise_planes(strategies, geometry, target);
  add_patch_wgmma(strategies, geometry, target);
  add_gemm_tma_wgmma(strategies, geometry, target);
  add_halo_wgmma(strategies, geometry, target);
  add_swapped_wgmma(strategies, geometry, target);
  add_planar_wgmma(strategies, geometry, target);
  add_stacked_wgmma(strategies, geometry, target);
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
