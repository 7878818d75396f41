// The two ways to serve a prologue: within the convolution's kernel, or by a copy before it.
#pragma once

#include "ops/conv/adapter.hpp"

namespace kstamp::detail::conv {

void add_prologue_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target);

/// Copies the input to the workspace through the prologue, and so leaves a problem with none.
std::shared_ptr<const Adapter> after_prologue(const Geometry& geometry);

}  // namespace kstamp::detail::conv
