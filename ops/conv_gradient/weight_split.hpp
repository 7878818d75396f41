// What the strategies over templates/conv_gradient/weight_part.cuh share: how many parts a tile gets, what
// they cost, and the launches.
#pragma once

#include "ops/conv/geometry.hpp"
#include "plan/strategy.hpp"

namespace kstamp::detail::conv {

/// One tile's blocks, as its strategy works them out.
struct SplitGrid {
  i64 tiles = 0;  ///< Tiles that cover the weight.
  i64 threads = 0;
  i64 registers = 0;  ///< A high estimate of a thread's registers.
  i64 shared_bytes = 0;
  i64 least_units = 1;             ///< The fewest units of work that are worth a part of their own.
  bool needs_even_spread = false;  ///< Whether a block is much slower beside more blocks than an SM's share.
};

class SplitStrategy : public Strategy {
 public:
  /// Every tile starts with these. PARTS, unless it is 1 or pinned, gives each SM about SM_BLOCKS blocks.
  enum Axis : std::size_t { parts_axis, sm_blocks_axis, first_own_axis };

  SplitStrategy(const Geometry& geometry, const Target& target) : g_(geometry), target_(target) {}

  bool worth_trying(const TileValues& tile) const override;
  Rounding rounding() const override { return Rounding::power_of_two; }

 protected:
  static constexpr i64 most_registers = 255;
  static constexpr double launch_microseconds = 2;

  virtual i64 tiles(const TileValues& tile) const = 0;
  /// Whether a block that has the only part stores whole sectors, whatever the gradient's layout.
  virtual bool stores_in_any_order() const { return false; }

  /// How many blocks an SM holds at once.
  i64 blocks_per_sm(const SplitGrid& grid) const;
  /// Fills in PARTS, and rejects blocks that the target cannot run; else returns 0.
  double settle(TileValues& tile, const SplitGrid& grid, Rejection reject) const;
  /// For `units` of work. A unit of one block keeps its SM `busy` for so many cycles, and takes
  /// `latency` cycles at least. `ending` keeps it busy once.
  double microseconds(const TileValues& tile, const SplitGrid& grid, i64 units, double busy, double latency,
                      double ending) const;
  /// Adds the kernel, with the constants of the geometry, the tile and the grid, and the sum of its parts.
  void add_launches(Recipe& recipe, const Geometry& geometry, const TileValues& tile, const SplitGrid& grid,
                    jit::KernelSpec kernel, const std::function<i64(const ConvParams&)>& units_of) const;

  const Geometry& g_;
  const Target& target_;

 private:
  i64 filling_parts(const TileValues& tile) const;
};

}  // namespace kstamp::detail::conv
