#include "ops/conv/adapter.hpp"

namespace kstamp::detail::conv {
namespace {

class Adapted final : public Strategy {
 public:
  Adapted(std::shared_ptr<const Adapter> adapter, std::unique_ptr<Strategy> inner)
      : adapter_(std::move(adapter)),
        inner_(std::move(inner)),
        name_(std::string(adapter_->prefix()).append(inner_->name())) {}

  std::string_view name() const override { return name_; }
  std::string refusal() const override { return adapter_->refusal(*inner_); }
  bool recommended() const override { return adapter_->recommended() && inner_->recommended(); }
  std::string_view cost_model() const override { return inner_->cost_model(); }
  bool rivals_all() const override { return inner_->rivals_all(); }
  Rounding rounding() const override { return inner_->rounding(); }
  std::vector<TileAxis> axes() const override { return inner_->axes(); }
  bool worth_trying(const TileValues& tile) const override { return inner_->worth_trying(tile); }

  double cost(TileValues& tile, Rejection reject) const override {
    return real(adapter_->repeats()) * inner_->cost(tile, reject) + adapter_->microseconds();
  }

  Recipe recipe(const TileValues& tile) const override { return adapter_->complete(inner_->recipe(tile)); }

 private:
  std::shared_ptr<const Adapter> adapter_;
  std::unique_ptr<Strategy> inner_;
  std::string name_;
};

class AsItIs final : public Adapter {
 public:
  explicit AsItIs(Geometry geometry) : g_(std::move(geometry)) {}

  std::string_view prefix() const override { return {}; }
  const Geometry& inner() const override { return g_; }
  std::string refusal(const Strategy& inner) const override { return inner.refusal(); }
  double microseconds() const override { return 0; }

  Recipe complete(Recipe inner) const override {
    Recipe recipe;
    append(recipe, std::move(inner));
    return recipe;
  }

 private:
  Call inner_call(const Call& call) const override { return call; }

  Geometry g_;
};

}  // namespace

std::shared_ptr<const Adapter> as_it_is(const Geometry& geometry) {
  return std::make_shared<const AsItIs>(geometry);
}

void Adapter::append(Recipe& recipe, Recipe inner) const {
  recipe.precision = inner.precision;
  recipe.workspace_bytes += inner.workspace_bytes;
  recipe.prepared_bytes += inner.prepared_bytes;
  for (Launch& launch : inner.launches) {
    launch.bind = [self = shared_from_this(), bind = std::move(launch.bind)](
                      const Call& call, Binding& binding) { bind(self->inner_call(call), binding); };
    recipe.launches.push_back(std::move(launch));
  }
}

void add_adapted(Strategies& strategies, const std::shared_ptr<const Adapter>& adapter, const Target& target,
                 const AddFamilies& add) {
  Strategies inner;
  add(inner, adapter->inner(), target);
  for (auto& each : inner) strategies.push_back(std::make_unique<Adapted>(adapter, std::move(each)));
}

}  // namespace kstamp::detail::conv
