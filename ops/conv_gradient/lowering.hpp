// The data gradient as a forward convolution of stride 1, over `grad_output`, with the filter flipped and its
// channels exchanged.
//
// With a stride, that convolution's output channels are (group, phase, channel), and a last launch moves each
// to its pixel. It does so too where the padding is wider than the filter's reach. That launch applies the
// epilogue, to sums that are not yet rounded, unless the epilogue is a constant bias, which the convolution
// adds.
#pragma once

#include <memory>
#include <string>

#include "ops/conv/adapter.hpp"

namespace kstamp::detail::conv {

/// The layout whose order an operand's strides come closest to.
Layout nearest_layout(const Operand& operand);

class Lowering final : public Adapter {
 public:
  Lowering(const Geometry& gradient, Layout filter);

  std::string_view prefix() const override { return {}; }
  const Geometry& inner() const override { return forward_; }
  std::string refusal(const Strategy& inner) const override;
  Recipe complete(Recipe inner) const override;
  double microseconds() const override;

 private:
  void cover_phases(std::size_t axis);
  std::string size_refusal() const;
  void place_operands();

  Call inner_call(const Call& call) const override;
  std::shared_ptr<const Lowering> shared() const { return {shared_from_this(), this}; }
  jit::KernelSpec kernel(const std::string& name) const;
  Launch filter_launch() const;
  Launch scatter_launch() const;

  Geometry gradient_;
  Geometry forward_;
  Layout filter_;
  bool scatters_ = false;
  bool copies_bias_ = false;  ///< Whether each phase gets a copy of the bias, for the convolution to add.
  i64 phases_ = 1;
  /// Phases are filled up to one length with taps of zero, of which this many go before the filter.
  Triple lead_{};
  std::string refusal_;
  /// The prepared memory starts with the flipped filter and then the bias, and the workspace with the phases.
  /// In each, what the forward recipe asks for follows.
  std::size_t bias_at_ = 0, prepared_bytes_ = 0, workspace_bytes_ = 0;
};

}  // namespace kstamp::detail::conv
