// The host side of templates/conv_gradient/weight_mainloop.cuh: what the weight gradient's wgmma strategies
// share.
#pragma once

#include "ops/conv/wgmma_pipeline.hpp"

namespace kstamp::detail::conv {

class WeightPipeline : public Strategy {
 public:
  std::string_view cost_model() const final { return wgmma_cost_model; }
  bool worth_trying(const TileValues& values) const override;

 protected:
  WeightPipeline(const Geometry& geometry, const Target& target) : g_(geometry), target_(target) {}

  /// One call's maps of the input and of the output's gradient.
  using Maps = std::function<std::array<jit::TensorMapSpec, 2>(const Geometry&, const ConvParams&)>;

  /// The values of BLOCK_N that cover so many columns in whole panels, with little waste.
  static std::vector<int> column_widths(i64 columns, i64 panel);
  /// The tile axes, with these values of BLOCK_N and BLOCK_K.
  std::vector<TileAxis> axes_with(std::vector<int> widths, std::vector<int> depths) const;
  /// `Strategy::cost`, after a strategy's own checks.
  double fit(TileValues& values, Rejection reject) const;
  /// Adds the kernel, which reads the operands where `read` has them, and the sum of its parts.
  void add_launches(Recipe& recipe, Geometry read, const TileValues& values, jit::KernelSpec kernel,
                    Maps maps) const;

  virtual i64 panel_of(const WgmmaTile& tile) const = 0;
  /// Of all panels of the weight.
  virtual i64 columns(const WgmmaTile& tile) const = 0;
  /// The loads of one step, and the steps of the whole reduction.
  virtual WgmmaMainloop loads_of(const WgmmaTile& tile) const = 0;
  virtual bool reads_a_matrix() const { return true; }
  virtual bool goes_to_parts(i64 most_parts) const { return most_parts > 1; }

  const Geometry& g_;
  const Target& target_;

 private:
  /// Of one part.
  i64 tiles_of(const WgmmaTile& tile) const;
  /// The most parts whose blocks all run at once.
  i64 filling_parts(const WgmmaTile& tile, TileCluster cluster) const;
  WgmmaMainloop mainloop_of(const TileValues& values) const;
};

}  // namespace kstamp::detail::conv
