// The host side of templates/conv/patch_source.cuh.
#pragma once

#include "ops/conv/sliced.hpp"

namespace kstamp::detail::conv {

/// Why the problem cannot be cut into patches, continuing "strategy NAME ..."; empty if it can.
std::string patches_refusal(const Geometry& geometry, i64 max_stride);

bool tma_can_store_patches(const Geometry& geometry);

/// A tile's output pixels, and the input under them.
struct PatchTiling {
  i64 block_oh, block_ow, height, width, room;

  /// One store takes `store_width` of the tile's columns.
  SlicedStrategy::Maps maps(i64 store_width) const;
  std::vector<jit::Constant> constants() const;
};

}  // namespace kstamp::detail::conv
