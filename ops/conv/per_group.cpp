// A grouped convolution or gradient as one dense problem for each group, on views of its tensors.
#include <algorithm>

#include "ops/conv/adapter.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 most_separate_groups = 32;
constexpr i64 least_group_channels = 96;  // Fewer leave `wgmma` waiting for memory.

class PerGroup final : public Adapter {
 public:
  PerGroup(const Geometry& geometry, double least_operations)
      : groups_(geometry.groups),
        inner_(geometry),
        pays_(std::min(geometry.group_in(), geometry.group_out()) >= least_group_channels &&
              geometry.operations() >= least_operations * real(groups_)) {
    inner_.in_channels /= groups_;
    inner_.out_channels /= groups_;
    inner_.groups = 1;
    slice(inner_.input, channel_axis);
    slice(inner_.output, channel_axis);
    slice(inner_.weight, outer_axis);
    for (Operand& operand : inner_.operands) slice(operand, channel_axis);
  }

  std::string_view prefix() const override { return "per_group_"; }
  const Geometry& inner() const override { return inner_; }
  std::string refusal(const Strategy& inner) const override {
    return has_fixed_steps_ ? inner.refusal() : "needs channel strides that do not change with the extents";
  }
  bool recommended() const override { return pays_; }
  double microseconds() const override { return 0; }
  i64 repeats() const override { return groups_; }

  /// The groups take turns in the workspace, and each has its own prepared weights.
  Recipe complete(Recipe inner) const override {
    Recipe once;
    append(once, std::move(inner));
    Recipe recipe{.workspace_bytes = once.workspace_bytes,
                  .precision = once.precision,
                  .prepared_bytes = static_cast<std::size_t>(groups_) * once.prepared_bytes};
    for (i64 group = 0; group < groups_; ++group) {
      for (Launch launch : once.launches) {
        // The launch's own `bind` keeps this object alive.
        launch.bind = [this, group, prepared = static_cast<std::size_t>(group) * once.prepared_bytes,
                       bind = std::move(launch.bind)](const Call& call, Binding& binding) {
          Call own = call;
          own.prepared += prepared;
          for (const Step& step : steps_) {
            if (own.data[step.slot] != nullptr)
              own.data[step.slot] = static_cast<std::byte*>(own.data[step.slot]) + group * step.bytes;
          }
          bind(own, binding);
        };
        recipe.launches.push_back(std::move(launch));
      }
    }
    return recipe;
  }

 private:
  /// From one group's part of a tensor to the next.
  struct Step {
    int slot;
    i64 bytes;
  };

  void slice(Operand& operand, OperandAxis axis) {
    if (operand.extent[axis] == 1) return;
    has_fixed_steps_ &= operand.follows[axis] == 0;
    operand.extent[axis] /= groups_;
    const i64 bytes = operand.extent[axis] * operand.stride[axis] * operand.element_bytes;
    operand.align = lowest_bit(operand.align | bytes);
    if (std::ranges::find(steps_, operand.slot, &Step::slot) == steps_.end())
      steps_.push_back({operand.slot, bytes});
  }

  Call inner_call(const Call& call) const override { return call; }

  i64 groups_;
  Geometry inner_;
  bool pays_;
  bool has_fixed_steps_ = true;
  std::vector<Step> steps_;
};

}  // namespace

void add_per_group(Strategies& strategies, const Geometry& geometry, const Target& target,
                   double least_operations, Strategies (*families)(const Geometry&, const Target&)) {
  if (geometry.groups == 1 || geometry.groups > most_separate_groups) return;
  add_adapted(strategies, std::make_shared<const PerGroup>(geometry, least_operations), target,
              [&](Strategies& inner, const Geometry& group, const Target& on) {
                inner = families(group, on);
                std::erase_if(inner, [](const auto& each) { return !each->name().ends_with("wgmma"); });
              });
}

}  // namespace kstamp::detail::conv
