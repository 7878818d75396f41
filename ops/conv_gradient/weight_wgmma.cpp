// The host side of templates/conv_gradient/weight_wgmma.cu.
#include <algorithm>

#include "ops/conv/tma.hpp"
#include "ops/conv/wgmma_pipeline.hpp"
#include "ops/conv_gradient/parts.hpp"
#include "ops/conv_gradient/strategies.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr std::size_t parts_axis = 8;
constexpr i64 max_panels = 8;  // The producer keeps each one's channel and tap in registers.
constexpr i64 least_pixels_of_a_block = 256;
// Of the parts' way through the L2 cache, and of the launch that adds them.
constexpr double part_bytes_per_microsecond = 1.56e6;
constexpr double adding_microseconds = 0.733;
constexpr double several_consumers_microseconds = 1.32;  // Measured, and only where there are parts.

/// A stem's few channels would leave TMA's rows and the panels nearly empty.
bool folds_width(const Geometry& g) { return g.in_channels <= 8 && g.kernel[2] > 1 && !g.dynamic; }

/// The panel that covers the channels with the least work, where each load costs as much as 16 of them.
i64 widest_panel(i64 channels) {
  const auto effort = [&](i64 panel) { return ceil_div(channels, panel) * (panel + 16); };
  return std::min<i64>({64, 32, 16}, [&](i64 a, i64 b) { return effort(a) < effort(b); });
}

i64 parts_of(i64 pixels, i64 most_parts, i64 split_k) {
  return parts_for(pixels, least_pixels_of_a_block * split_k, most_parts);
}

class WeightWgmma final : public Strategy {
 public:
  WeightWgmma(const Geometry& geometry, const Target& target)
      : g_(geometry),
        target_(target),
        folds_(folds_width(geometry)),
        channels_(geometry.in_channels * (folds_ ? geometry.kernel[2] : 1)),
        taps_(geometry.taps() / (folds_ ? geometry.kernel[2] : 1)) {}

  std::string_view name() const override { return "gemm_tma_wgmma"; }

  std::string refusal() const override {
    if (g_.element_bytes() != 2) return "takes only f16 and bf16, since wgmma transposes no other type";
    const std::string reason = wgmma_refusal(g_, target_);
    return reason.empty() ? tma_refusal(g_, target_) : reason;
  }

  std::string_view cost_model() const override { return wgmma_cost_model; }

  std::vector<TileAxis> axes() const override {
    std::vector<int> heights;
    for (const int height : {64, 128, 192, 256}) {
      if (height == 64 || round_up(g_.out_channels, height) * 4 <= round_up(g_.out_channels, 64) * 5)
        heights.push_back(height);
    }
    std::vector<int> widths;
    const i64 panel = widest_panel(channels_);
    const i64 columns = taps_ * round_up(channels_, panel);
    for (const int width : {16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256}) {
      const bool is_whole = width % panel == 0 || (width == 160 && columns > 1024);
      if (is_whole && width >= std::min<i64>(columns, 64) && round_up(columns, width) * 4 <= columns * 5)
        widths.push_back(width);
    }
    if (widths.empty()) widths = {static_cast<int>(std::min<i64>(round_up(columns, panel), 8 * panel))};
    return {{"BLOCK_M", heights},      {"BLOCK_N", widths}, {"BLOCK_K", {64, 128}},
            {"CONSUMERS", {1, 2, 3}},  {"TEAMS", {1}},      {"SPLIT_K", {1, 2, 3, 4}},
            {"BLOCKS_PER_SM", {1, 2}}, {"STAGES", {0}},     {"PARTS", {0, 1}}};
  }

  bool worth_trying(const TileValues& values) const override {
    const WgmmaTile t(values);
    if (t.block_k > 64 && t.block_m + t.block_n > 256 / t.blocks_per_sm) return false;
    if (t.consumers == 1 && t.block_m > 64 && t.block_n > 64) return false;
    // Clusters gain only in place of parts, or where a tile has very many of them.
    if (t.split_k > 1 &&
        (t.blocks_per_sm > 1 || t.spare_registers() < 64 || (filling_parts(t) > 1 && tiles_of(t) > 1)))
      return false;
    // One part is the same tile again where the tiles fill the GPU. Else it suits few pixels.
    return values[parts_axis] != 1 ||
           (t.split_k == 1 && filling_parts(t) > 1 && t.blocks_per_sm == 1 && t.block_k == 64);
  }

  double cost(TileValues& values, Objection object) const override {
    const WgmmaTile t(values);
    if (t.block_k % 16 != 0 || t.block_k > 256) return object("BLOCK_K must be a multiple of 16, up to 256");
    if (t.block_n % 16 != 0) return object("BLOCK_N must be a multiple of 16, up to 256");
    if (t.block_n > max_panels * panel_of(t))
      return object("BLOCK_N may span at most {} panels of {} channels", max_panels, panel_of(t));
    if (values[parts_axis] == 0) values[parts_axis] = static_cast<int>(filling_parts(t));
    const i64 most_parts = values[parts_axis];
    const double products = fit_wgmma_tile(g_, target_, values, mainloop_of(t, most_parts), object);
    if (!goes_to_parts(most_parts)) return products;
    const double part_bytes = real(parts_of(g_.pixels(), most_parts, t.split_k)) * real(weight_count(g_)) * 4;
    return products + adding_microseconds + part_bytes / part_bytes_per_microsecond +
           (t.consumers > 1 ? several_consumers_microseconds : 0);
  }

  Recipe recipe(const TileValues& values) const override {
    const WgmmaTile t(values);
    const i64 most_parts = values[parts_axis];
    Recipe recipe{.precision = fixed_order(g_.dtype)};
    Geometry g = add_repack(recipe, g_,
                            {.input = folds_ || !tma_can_address(g_.input),
                             .output = !is_matrix(g_, g_.output),
                             .fold_width = folds_});
    const bool to_parts = goes_to_parts(most_parts);
    if (to_parts)
      g.weight.workspace_offset = reserve_parts(recipe, g_, parts_of(g_.pixels(), most_parts, t.split_k));

    jit::KernelSpec kernel{jit::Template::builtin("conv_gradient/weight_wgmma.cu"),
                           "conv_backward_weight_wgmma", g.constants()};
    stamp_tile(values, kernel);
    kernel.constants.insert(
        kernel.constants.end(),
        {{"POINTWISE", is_pointwise(g)}, {"TO_PARTS", to_parts}, int_constant("PANEL", panel_of(t))});
    recipe.launches.push_back(wgmma_launch(std::move(kernel), t, mainloop_of(t, most_parts)));
    recipe.launches.back().bind = binder(g, t, most_parts);
    if (to_parts) {
      add_sum_of_parts(recipe, g_, g.weight.workspace_offset.value(), most_parts,
                       [most_parts, split_k = t.split_k](const ConvParams& params) {
                         return parts_of(pixels_of(params), most_parts, split_k);
                       });
    }
    return recipe;
  }

 private:
  i64 panel_of(const WgmmaTile& t) const { return std::min(t.panel(), widest_panel(channels_)); }

  /// Of one part.
  i64 tiles_of(const WgmmaTile& t) const {
    return ceil_div(g_.out_channels, t.block_m) *
           ceil_div(taps_ * round_up(channels_, panel_of(t)), t.block_n);
  }

  /// The most parts whose blocks all run at once.
  i64 filling_parts(const WgmmaTile& t) const {
    return std::clamp<i64>(usable_sms(target_, t) * t.blocks_per_sm / t.split_k / tiles_of(t), 1,
                           max_tile_value);
  }

  /// Only the launch that adds the parts knows the filter that was folded.
  bool goes_to_parts(i64 most_parts) const { return most_parts > 1 || folds_; }

  WgmmaMainloop mainloop_of(const WgmmaTile& t, i64 most_parts) const {
    const i64 parts = parts_of(g_.pixels(), most_parts, t.split_k);
    const i64 input_rows = t.block_n / panel_of(t) * t.block_k;
    WgmmaMainloop mainloop{.tiles = parts * tiles_of(t),
                           .memory_bytes = g_.least_bytes(),
                           .steps = ceil_div(ceil_div(g_.pixels(), t.block_k), parts),
                           .is_weight_gradient = true,
                           .reduction_bytes = 2 * t.block_k,
                           .loaded_bytes = (t.block_m + t.block_n) * 2 * t.block_k,
                           .tma_rows = t.block_m / 64 * t.block_k + input_rows,
                           .im2col_pixels = g_.maps_pixels_one_to_one() ? 0 : input_rows,
                           .empty_rows = real(t.block_m / 64 * t.block_k) *
                                         empty_share(round_up(g_.out_channels, 64), t.block_m),
                           .common_bytes = t.block_m * 2 * t.block_k};
    mainloop.count_flaws(t.block_m / 64 * t.block_k, 128, 2 * g_.out_channels);
    mainloop.count_flaws(input_rows, 2 * panel_of(t), 2 * channels_);
    return mainloop;
  }

  std::function<void(const Call&, Binding&)> binder(const Geometry& g, const WgmmaTile& t,
                                                    i64 most_parts) const {
    const Box input_box = panel_box(t.block_k, panel_of(t), channels_);
    const Box gradient_box = panel_box(t.block_k, 64, g.out_channels);
    return [=, tiles = tiles_of(t), sm_count = target_.sm_count](const Call& call, Binding& binding) {
      ConvParams params = g.params(call);
      params.parts = static_cast<int>(parts_of(pixels_of(params), most_parts, t.split_k));
      binding.set_grid(t.blocks(params.parts * tiles, sm_count));
      if (params.batch == 0) {
        // No map can describe an empty tensor, and the kernel loads nothing.
        binding.pass(jit::TensorMap{});
        binding.pass(jit::TensorMap{});
      } else {
        binding.pass_map(input_map(g, params, input_box), params.input);
        binding.pass_map(output_map(g, g.output, params, gradient_box), params.output);
      }
      binding.pass(params);
    };
  }

  const Geometry& g_;
  const Target& target_;
  bool folds_;
  // As the kernel sees them.
  i64 channels_;
  i64 taps_;
};

}  // namespace

void add_weight_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<WeightWgmma>(geometry, target));
}

}  // namespace kstamp::detail::conv
