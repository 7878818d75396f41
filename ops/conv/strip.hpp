// What the strategies over templates/conv/strip.cuh share: limits, tile axes, the cost model and the launch.
#pragma once

#include "ops/conv/geometry.hpp"
#include "plan/strategy.hpp"

namespace kstamp::detail::conv {

/// The length of each part, when `extent` is cut evenly into parts of at most `most`.
inline i64 even_part(i64 extent, i64 most) { return ceil_div(extent, ceil_div(extent, most)); }

/// The inputs that outputs read along one axis: `Lattice` of templates/conv/lattice.cuh.
struct Lattice {
  Lattice(const Geometry& g, std::size_t axis);

  i64 inputs(i64 outputs) const { return (outputs - 1) * fresh + kernel; }

  i64 kernel, phases, step, fresh;
};

/// What a block needs, as its strategy works it out from the tile.
struct StripBlock {
  i64 block_n = 0, block_ow = 0, block_oh = 0;
  i64 stages = 0;  ///< 0 leaves it to `StripStrategy`.
  i64 padded_ow = 0;
  i64 pixel_bytes = 0;
  i64 threads = 0;
  i64 registers = 0;      ///< A high estimate of a thread's registers.
  i64 scratch_bytes = 0;  ///< Shared memory that takes the filter's place once that is read.
  /// A scheduler's cycles on one warp: before its first step, in a step, and in one that only opens rows.
  double setup_cycles = 0, step_cycles = 0, opening_cycles = 0;
  double time_factor = 1;
};

class StripStrategy : public Strategy {
 public:
  /// Every tile starts with these.
  enum Axis : std::size_t { block_n_axis, block_ow_axis, block_oh_axis, stages_axis, first_own_axis };

  StripStrategy(const Geometry& geometry, const Target& target);

  bool recommended() const override { return g_.groups > 1; }
  /// With a fused mean, it is not weighed against strategies that need a launch for that.
  std::string_view cost_model() const override { return g_.group_in() == 1 && !g_.mean_dtype ? "strip" : ""; }
  /// The estimate rounds the batch itself.
  Rounding rounding() const override { return Rounding::none; }
  double cost(TileValues& tile, Rejection reject) const final;
  Recipe recipe(const TileValues& tile) const final;

 protected:
  static constexpr i64 most_registers = 255;

  /// Why no strip can serve the problem; empty if one can.
  std::string strip_refusal() const;
  /// The common axes. BLOCK_N is a multiple of `channel_unit`.
  std::vector<TileAxis> strip_axes(i64 channel_unit) const;
  /// Output columns of the longest phase, or 0 where they come with the launch.
  i64 known_columns() const;
  /// Channels that the loader copies in one access.
  i64 copy_width(i64 block_n) const;
  /// Registers for addresses, the loader and the epilogue of `channels` channels.
  i64 common_registers(i64 channels) const;
  /// Instructions from one sum to its share of a store.
  double epilogue_cycles() const;
  i64 open_rows() const { return ceil_div(rows_.kernel, rows_.step); }
  i64 lines() const { return g_.kernel[0] * rows_.fresh; }

  /// Rejects a tile that the strategy's own axes rule out; else returns 0.
  virtual double check(const TileValues& tile, Rejection reject) const = 0;
  /// Completes a block whose common axes are filled in.
  virtual void describe(const TileValues& tile, StripBlock& block) const = 0;
  /// The template, its entry, and any constants beside the tile's.
  virtual jit::KernelSpec kernel(const TileValues& tile) const = 0;

  const Geometry& g_;
  const Target& target_;
  Lattice rows_, columns_;

 private:
  StripBlock block_of(const TileValues& tile) const;
  i64 stage_bytes(const StripBlock& block) const;
  i64 shared_bytes(const StripBlock& block) const;
  i64 blocks_by_registers(const StripBlock& block) const;
  i64 blocks_per_sm(const StripBlock& block) const;
  i64 filter_vector(i64 block_n) const;
  double microseconds(const StripBlock& block) const;
};

}  // namespace kstamp::detail::conv
