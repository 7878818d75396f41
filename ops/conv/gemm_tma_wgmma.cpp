// The host side of templates/conv/gemm_tma_wgmma.cu.
#include "ops/conv/strategies.hpp"
#include "ops/conv/tma.hpp"
#include "ops/conv/wgmma_pipeline.hpp"

namespace kstamp::detail::conv {
namespace {

class GemmTmaWgmma final : public Strategy {
 public:
  GemmTmaWgmma(const Geometry& geometry, const Target& target)
      : g_(geometry),
        target_(target),
        staged_output_(tma_can_store(geometry)),
        is_pointwise_(is_pointwise(geometry)),
        repack_microseconds_(repack_microseconds(geometry, tma_repack(geometry))) {}

  std::string_view name() const override { return "gemm_tma_wgmma"; }

  std::string refusal() const override {
    const std::string reason = wgmma_refusal(g_, target_);
    return reason.empty() ? tma_refusal(g_, target_) : reason;
  }

  bool recommended() const override { return fills_tma_rows(g_); }
  std::string_view cost_model() const override { return wgmma_cost_model; }

  std::vector<TileAxis> axes() const override { return wgmma_axes(g_); }

  bool worth_trying(const TileValues& values) const override {
    return is_promising(g_, WgmmaTile(values), staged_output_);
  }

  double cost(TileValues& values, Rejection reject) const override {
    const WgmmaTile t(values);
    if (!fits_a_swizzle(g_, t, reject)) return Rejection::impossible;
    return fit_wgmma_tile(g_, target_, values, mainloop_of(t), reject);
  }

  Recipe recipe(const TileValues& values) const override {
    const WgmmaTile t(values);
    Recipe recipe{.precision = fixed_order(g_.dtype, g_.math)};
    Geometry g = add_repack(recipe, g_, tma_repack(g_));

    jit::KernelSpec kernel{jit::Template::builtin("conv/gemm_tma_wgmma.cu"), "conv_gemm_tma_wgmma",
                           g.constants()};
    stamp_tile(values, kernel);
    kernel.constants.push_back({"POINTWISE", is_pointwise(g)});
    recipe.launches.push_back(wgmma_launch(std::move(kernel), t, mainloop_of(t)));
    recipe.launches.back().bind = binder(std::move(g), t);
    return recipe;
  }

 private:
  WgmmaMainloop mainloop_of(const WgmmaTile& t) const {
    const i64 row_bytes = t.block_k * g_.element_bytes();
    WgmmaMainloop mainloop{
        .tiles = ceil_div(g_.pixels(), t.block_m) * t.channel_tiles(g_),
        .memory_bytes = g_.least_bytes(),
        .other_microseconds = repack_microseconds_,
        .steps = g_.taps() * ceil_div(g_.in_channels, t.block_k),
        .reduction_bytes = row_bytes,
        .loaded_bytes = (t.block_m + t.block_n) * row_bytes,
        .tma_rows = t.block_m + t.block_n,
        .im2col_pixels = is_pointwise_ ? 0 : t.block_m,
        .empty_rows = real(t.block_n * row_bytes) / 128 * empty_share(g_.out_channels, t.block_n) +
                      real(t.block_m) * empty_share(g_.pixels(), t.block_m),
        .common_bytes = (t.channel_tiles(g_) > 1 ? t.block_m : t.block_n) * row_bytes,
        .staged_output = staged_output_,
        .channel_lanes = g_.channel_lanes(),
        .product_share =
            std::min(1.0, real(round_up(g_.in_channels * g_.element_bytes(), 32)) / real(row_bytes))};
    mainloop.count_slow_rows(mainloop.tma_rows, row_bytes, g_.in_channels * g_.element_bytes());
    return mainloop;
  }

  std::function<void(const Call&, Binding&)> binder(Geometry geometry, const WgmmaTile& t) const {
    const Box input_box = channel_rows(geometry, t.block_m, t.block_k);
    const Box output_box{t.block_m / t.consumers, t.panel(), 2 * t.panel()};
    const jit::TensorMapSpec weight = weight_map(geometry, channel_rows(geometry, t.block_n, t.block_k));
    const bool stores = staged_output_;
    const i64 sm_count = target_.sm_count;
    return [=, g = std::move(geometry)](const Call& call, Binding& binding) {
      const ConvParams params = g.params(call);
      const auto pass_staged = [&](const Operand* operand) {
        stores&& operand != nullptr
            ? binding.pass_map(output_map(g, *operand, params, output_box), operand->address(call))
            : binding.pass(jit::TensorMap{});
      };
      binding.set_grid(t.blocks(ceil_div(pixels_of(params), t.block_m) * t.channel_tiles(g), sm_count));
      binding.pass_map(input_map(g, params, input_box), params.input);
      binding.pass_map(weight, params.weight);
      pass_staged(g.staged_operand());
      pass_staged(&g.output);
      binding.pass(params);
    };
  }

  const Geometry& g_;
  const Target& target_;
  bool staged_output_;
  bool is_pointwise_;
  double repack_microseconds_;
};

}  // namespace

void add_gemm_tma_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<GemmTmaWgmma>(geometry, target));
}

}  // namespace kstamp::detail::conv
