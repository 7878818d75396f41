// A weight gradient whose reduction over the pixels is split: each part's sums go to the workspace, and a
// last launch adds them in a fixed order and rounds once.
#pragma once

#include <algorithm>

#include "ops/conv/geometry.hpp"

namespace kstamp::detail::conv {

/// Elements of the weight, and so of one part.
inline i64 weight_count(const Geometry& g) { return g.out_channels * g.taps() * g.group_in(); }

/// How many parts a call fills, where each should have `least_units` of its work.
inline i64 parts_for(i64 units, i64 least_units, i64 most_parts) {
  return std::clamp<i64>(units / least_units, 1, most_parts);
}

/// What it adds to a kernel's time to store the gradient itself, if that holds a tap's channels together and
/// the gradient does not: each element then costs the L2 cache as much as a whole sector.
double scattering_microseconds(const Geometry& geometry);

/// Whether even one part should go through the workspace, for the launch that adds the parts to reorder it.
bool gains_from_reordering(const Geometry& geometry);

/// Makes room in the workspace for `most_parts` parts, and returns its offset. They lie as a dense array of
/// the accumulator's type: `[part][out channel][tap][channel of the group]`.
std::size_t reserve_parts(Recipe& recipe, const Geometry& geometry, i64 most_parts);

/// Adds the launch that writes the gradient. `parts_of` tells how many parts a call has filled; none gives
/// zeros.
void add_sum_of_parts(Recipe& recipe, const Geometry& geometry, std::size_t offset, i64 most_parts,
                      std::function<i64(const ConvParams&)> parts_of);

}  // namespace kstamp::detail::conv
