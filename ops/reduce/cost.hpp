// A reduction's tile, what it takes of an SM, and how long it runs.
#pragma once

#include "kstamp/target.hpp"
#include "ops/reduce/geometry.hpp"

namespace kstamp::detail::reduce {

/// The first four numbers are constants of templates/reduce/tile.cuh.
struct Tiling {
  const Geometry& g;
  i64 columns, rows, items, repeats;
  i64 parts = 1;  ///< The blocks that share a column: a cluster, unless `is_split`.
  bool is_split = false;

  i64 threads() const { return columns * rows; }
  i64 chunks() const { return ceil_div(g.rows, rows * items); }
  /// The chunks of one block.
  i64 steps() const { return ceil_div(chunks(), parts); }
  /// Whether the input stays in registers until its results are written.
  bool is_resident() const { return !is_split && steps() == 1; }
  i64 column_blocks(i64 all_columns) const { return ceil_div(all_columns, columns * repeats); }

  // As in templates/reduce/combine.cuh.
  i64 warp_rows() const;
  i64 groups() const { return repeats * columns * g.statistics() / g.span; }
  bool uses_table() const { return is_split || parts > 1 || rows > warp_rows() || g.span > 1; }
  i64 shared_bytes() const;

  /// An estimate, for one thread.
  i64 registers() const;
  /// The blocks that fit one SM together.
  i64 occupancy(const Target& target) const;
};

double estimate_microseconds(const Tiling& tiling, const Target& target);

}  // namespace kstamp::detail::reduce
