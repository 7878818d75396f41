// The spatial mean of a convolution's output. `depthwise` adds up its own results, and any other strategy is
// followed by a launch that reads the output.
#pragma once

#include "ops/conv/adapter.hpp"
#include "templates/conv/mean_params.cuh"

namespace kstamp::detail::conv {

/// For a kernel that cuts each image into `parts`, and has the start of the workspace for their sums.
MeanParams mean_params(const Geometry& geometry, const Call& call, i64 parts);

/// Adds the launch that ends the mean of such a kernel, and the room for the sums. `parts_of` gives a call's
/// parts, which are at most `most_parts`. An image of one part needs neither.
void add_mean_of_parts(Recipe& recipe, const Geometry& geometry, i64 most_parts,
                       std::function<i64(const ConvParams&)> parts_of);

/// Leaves a problem with no mean, and takes that from its output.
std::shared_ptr<const Adapter> before_mean(const Geometry& geometry);

}  // namespace kstamp::detail::conv
