// The host side of templates/conv/mean.cu.
#include "ops/conv/mean.hpp"

namespace kstamp::detail::conv {
namespace {

i64 sum_bytes(const Geometry& g) { return static_cast<i64>(size_of(accumulator_of(g.dtype))); }

/// With no `parts_of`, it reads the output.
Launch mean_launch(const Geometry& geometry, std::function<i64(const ConvParams&)> parts_of) {
  constexpr i64 lanes = 32;
  const bool from_parts = parts_of != nullptr;
  const i64 threads = from_parts ? 256 : 1024;
  Launch launch{{jit::Template::builtin("conv/mean.cu"), "conv_mean", geometry.constants()},
                {.block = {static_cast<std::uint32_t>(threads)},
                 .shared_bytes = static_cast<std::uint32_t>(threads * sum_bytes(geometry)),
                 .overlap_prior = true},
                [g = geometry, parts_of = std::move(parts_of)](const Call& call, Binding& binding) {
                  const ConvParams params = g.params(call);
                  const i64 parts = parts_of ? parts_of(params) : 0;
                  binding.set_grid(parts == 1 ? 0 : params.batch * ceil_div(g.out_channels, lanes));
                  binding.pass(params);
                  binding.pass(mean_params(g, call, parts));
                }};
  launch.kernel.constants.insert(launch.kernel.constants.end(),
                                 {int_constant("THREADS", threads),
                                  int_constant("LANES", lanes),
                                  {"FROM_PARTS", from_parts},
                                  {"MEAN_T", type_of(geometry.mean_dtype.value())}});
  return launch;
}

class BeforeMean final : public Adapter {
 public:
  explicit BeforeMean(const Geometry& geometry) : g_(geometry), inner_(geometry) {
    inner_.mean_dtype.reset();
  }

  std::string_view prefix() const override { return {}; }
  const Geometry& inner() const override { return inner_; }
  std::string refusal(const Strategy& inner) const override { return inner.refusal(); }

  double microseconds() const override {
    constexpr double launch_microseconds = 2;
    constexpr double bytes_per_microsecond = 2e6;
    return launch_microseconds +
           real(g_.pixels()) * real(g_.out_channels * g_.output.element_bytes) / bytes_per_microsecond;
  }

  Recipe complete(Recipe inner) const override {
    Recipe recipe;
    append(recipe, std::move(inner));
    recipe.launches.push_back(mean_launch(g_, nullptr));
    return recipe;
  }

 private:
  Call inner_call(const Call& call) const override { return call; }

  Geometry g_;
  Geometry inner_;
};

}  // namespace

MeanParams mean_params(const Geometry& g, const Call& call, i64 parts) {
  return {g.mean.address(call), g.mean.stride[outer_axis], g.mean.stride[channel_axis], call.workspace,
          static_cast<unsigned>(parts)};
}

void add_mean_of_parts(Recipe& recipe, const Geometry& g, i64 most_parts,
                       std::function<i64(const ConvParams&)> parts_of) {
  if (most_parts == 1) return;
  recipe.workspace_bytes = static_cast<std::size_t>(
      round_up(g.batch * most_parts * g.out_channels * sum_bytes(g), workspace_alignment));
  recipe.launches.push_back(mean_launch(g, std::move(parts_of)));
}

std::shared_ptr<const Adapter> before_mean(const Geometry& geometry) {
  return std::make_shared<const BeforeMean>(geometry);
}

}  // namespace kstamp::detail::conv
