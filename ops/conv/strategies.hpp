// The convolution's kernel families. Each refers to the geometry and the target that it is given.
#pragma once

#include <memory>
#include <vector>

#include "ops/conv/geometry.hpp"
#include "plan/strategy.hpp"

namespace kstamp::detail::conv {

using Strategies = std::vector<std::unique_ptr<Strategy>>;

void add_depthwise_large(Strategies& strategies, const Geometry& geometry, const Target& target);
/// grouped_mma for a channels-first problem.
void add_packed_grouped_mma(Strategies& strategies, const Geometry& geometry, const Target& target);
void add_grouped_mma(Strategies& strategies, const Geometry& geometry, const Target& target);
void add_stem(Strategies& strategies, const Geometry& geometry, const Target& target);
void add_patch_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target);
void add_gemm_tma_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target);
/// A flipped filter makes a data gradient of stride 1: the geometry is `reversed`, and the weight is
/// still the forward problem's.
enum class Filter { plain, flipped };
void add_depthwise(Strategies& strategies, const Geometry& geometry, const Target& target, Filter filter);
void add_depthwise_planes(Strategies& strategies, const Geometry& geometry, const Target& target,
                          Filter filter);
void add_few_rows(Strategies& strategies, const Geometry& geometry, const Target& target, Filter filter);
void add_halo_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target, Filter filter);
void add_swapped_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target, Filter filter);
void add_planar_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target, Filter filter);
void add_stacked_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target, Filter filter);
/// Those four.
void add_sliced_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target, Filter filter);
/// The six of sync, async and TMA loads, each with cmma and mma.
void add_gemm_mma(Strategies& strategies, const Geometry& geometry, const Target& target);
void add_direct_tiled(Strategies& strategies, const Geometry& geometry, const Target& target);

/// Every family, the most promising first.
Strategies all_strategies(const Geometry& geometry, const Target& target);

/// Why tensor cores cannot give this problem's precision; empty if they can.
std::string tensor_core_refusal(const Geometry& geometry, const Target& target);

}  // namespace kstamp::detail::conv
