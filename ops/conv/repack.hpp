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
  /// Each group of a copied image is padded with zeros to a multiple of 16 bytes, and those count as
  /// channels. A weight that is read with such an input must have the same zeros.
  bool pad_groups = false;
};

/// Whether groups start at such odd addresses that a GEMM is better off reading a copy with `pad_groups`.
inline bool has_odd_groups(const Geometry& g) {
  return g.groups > 1 && g.group_in() > 4 && lowest_bit(g.group_in()) * g.element_bytes() < 8;
}

/// An estimate for the largest call.
double repack_microseconds(const Geometry& geometry, Repack which);

/// Adds the copies' launch and memory to a recipe; nothing, if nothing is copied. The weight's copy belongs
/// to the prepare stage. Returns the problem as it is after the copies: those operands are dense and
/// channels-last, and each pixel is padded with zeros to a multiple of 16 bytes.
Geometry add_repack(Recipe& recipe, const Geometry& geometry, Repack which);
/// What that returns.
Geometry after_repack(const Geometry& geometry, Repack which);

/// The extents that come with a call, as the bits of `Operand::follows`.
unsigned dynamic_extents(const Geometry& geometry);

/// Gives an operand the strides of an aligned, dense tensor with room for that many channels.
void make_dense(Operand& operand, Layout layout, i64 channels, unsigned dynamic_extents);
/// The bytes of workspace that such an operand takes.
std::size_t room_for(const Operand& dense);

}  // namespace kstamp::detail::conv
