// A forward strategy as one of the data gradient, under its own name and axes.
#include "ops/conv_gradient/lowering.hpp"
#include "ops/conv_gradient/strategies.hpp"

namespace kstamp::detail::conv {
namespace {

class AsForward final : public Strategy {
 public:
  AsForward(std::shared_ptr<const Lowering> lowering, std::unique_ptr<Strategy> forward)
      : lowering_(std::move(lowering)), forward_(std::move(forward)) {}

  std::string_view name() const override { return forward_->name(); }

  std::string refusal() const override {
    if (!lowering_->refusal().empty()) return lowering_->refusal();
    const std::string reason = forward_->refusal();
    return reason.empty() ? reason : reason + " (in the forward convolution that it runs over grad_output)";
  }

  bool recommended() const override { return forward_->recommended(); }
  std::string_view cost_model() const override { return forward_->cost_model(); }
  std::vector<TileAxis> axes() const override { return forward_->axes(); }
  bool worth_trying(const TileValues& tile) const override { return forward_->worth_trying(tile); }

  double cost(TileValues& tile, Rejection reject) const override {
    return forward_->cost(tile, reject) + lowering_->microseconds();
  }

  Recipe recipe(const TileValues& tile) const override { return lowering_->complete(forward_->recipe(tile)); }

 private:
  std::shared_ptr<const Lowering> lowering_;
  std::unique_ptr<Strategy> forward_;
};

}  // namespace

void add_as_forward(Strategies& strategies, const Geometry& geometry, const Target& target, AddForward add,
                    Layout filter) {
  const auto lowering = std::make_shared<const Lowering>(geometry, filter);
  Strategies forwards;
  add(forwards, lowering->forward(), target);
  for (auto& forward : forwards)
    strategies.push_back(std::make_unique<AsForward>(lowering, std::move(forward)));
}

}  // namespace kstamp::detail::conv
