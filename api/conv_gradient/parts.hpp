// A weight gradient whose reduction over the pixels is split: each part's sums go to the workspace, and a
// last launch adds them in a fixed order and rounds once.
#pragma once

#include "api/conv/geometry.hpp"

namespace kstamp::detail::conv {

/// Elements of the weight, and so of one part.
inline i64 weight_count(const Geometry& g) { return g.out_channels * g.taps() * g.group_in(); }

/// Makes room in the workspace for `most_parts` parts, and returns its offset. They lie as a dense array of
/// the accumulator's type: `[part][out channel][tap][channel of the group]`.
std::size_t reserve_parts(Recipe& recipe, const Geometry& geometry, i64 most_parts);

/// Adds the launch that writes the gradient. `parts_of` tells how many parts a call has filled; none gives
/// zeros.
void add_sum_of_parts(Recipe& recipe, const Geometry& geometry, std::size_t offset, i64 most_parts,
                      std::function<i64(const ConvParams&)> parts_of);

}  // namespace kstamp::detail::conv
