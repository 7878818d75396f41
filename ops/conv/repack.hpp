// Repacking: copying operands into the layout that a kernel reads.
#pragma once

#include "ops/conv/geometry.hpp"

namespace kstamp::detail::conv {

/// Which operands to copy. The output is an operand only of the gradients.
struct Repack {
  bool input = false;
  bool weight = false;
  bool output = false;
  /// With `input`, for fixed extents and no groups: each output column gets its own copy of the input columns
  /// under its filter, as so many more channels. The filter is then one column wide, and the weight is left
  /// as it is.
  bool fold_width = false;
};

/// An estimate for the largest call.
double repack_microseconds(const Geometry& geometry, Repack which);

/// Adds the copies' launches and memory to a recipe; nothing, if nothing is copied. The weight's copy belongs
/// to the prepare stage. Returns the problem as it is after the copies: those operands are dense and
/// channels-last, and each pixel is padded with zeros to a multiple of 16 bytes.
Geometry add_repack(Recipe& recipe, const Geometry& geometry, Repack which);

/// The extents that come with a call, as the bits of `Operand::follows`.
unsigned dynamic_extents(const Geometry& geometry);

/// Gives an operand the strides of an aligned, dense tensor with room for that many channels.
void make_dense(Operand& operand, Layout layout, i64 channels, unsigned dynamic_extents);
/// The bytes of workspace that such an operand takes.
std::size_t room_for(const Operand& dense);

}  // namespace kstamp::detail::conv
