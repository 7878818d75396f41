// A network's outputs by the reference kernels, and how far a right plan's may be from them.
//
// Error bounds for each node would grow without limit over a deep network. So the reference runs again with
// the rounding errors that right kernels may make, and a plan may be a few times as far off as that run is.
#pragma once

#include "graph/program.hpp"
#include "graph/staging.hpp"

namespace kstamp::graph {

/// Compares a plan's `outputs`, in f32, with those of `unfused`. `stored` is the plan's least precise type.
CheckResult compare_with_reference(const detail::RuntimeState& runtime, const Program& unfused, DType stored,
                                   Math math, const std::vector<HostTensor>& inputs,
                                   const std::vector<HostTensor>& outputs);

}  // namespace kstamp::graph
