// The host side of templates/conv_gradient/weight_wgmma.cu, and of weight_tf32.cu.
#include <algorithm>

#include "ops/conv/tma.hpp"
#include "ops/conv_gradient/parts.hpp"
#include "ops/conv_gradient/strategies.hpp"
#include "ops/conv_gradient/weight_pipeline.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 max_panels = 8;  // The producer keeps each one's channel and tap in registers.

/// A stem's few channels would leave TMA's rows and the panels nearly empty.
bool folds_width(const Geometry& g) { return g.in_channels <= 8 && g.kernel[2] > 1 && !g.dynamic; }

/// The panel that covers the channels with the least work, where each load costs as much as 16 of them.
i64 widest_panel(i64 channels) {
  const auto effort = [&](i64 panel) { return ceil_div(channels, panel) * (panel + 16); };
  return std::min<i64>({64, 32, 16}, [&](i64 a, i64 b) { return effort(a) < effort(b); });
}

class WeightWgmma final : public WeightPipeline {
 public:
  WeightWgmma(const Geometry& geometry, const Target& target)
      : WeightPipeline(geometry, target),
        folds_(folds_width(geometry)),
        repack_{.input = folds_ || !tma_can_address(g_.input),
                .output = !is_matrix(g_, g_.output),
                .fold_width = folds_},
        channels_(geometry.in_channels * (folds_ ? geometry.kernel[2] : 1)),
        taps_(geometry.taps() / (folds_ ? geometry.kernel[2] : 1)) {}

  std::string_view name() const override { return "gemm_tma_wgmma"; }

  std::string refusal() const override {
    const std::string reason = wgmma_refusal(g_, target_);
    return reason.empty() ? tma_refusal(g_, target_) : reason;
  }

  /// In TF32, gemm_mma reads any layout in place, and wastes less on few channels.
  bool recommended() const override {
    constexpr double operations_to_repay_a_byte = 90;
    if (g_.in_channels * g_.out_channels <= 4) return false;  // `depthwise` needs no copy, and no padding.
    if (!is_tf32()) return true;
    if (g_.out_channels < 32 || channels_ < 16) return false;
    const double pixel_bytes =
        4 * (real(g_.out_channels) + real(g_.in_channels) * real(g_.stride[1]) * real(g_.stride[2]));
    return (!repack_.input && !repack_.output) ||
           2 * real(g_.out_channels) * real(taps_ * channels_) >= operations_to_repay_a_byte * pixel_bytes;
  }

  std::vector<TileAxis> axes() const override {
    if (is_tf32()) return axes_with(column_widths(taps_ * round_up(channels_, 32), 32), {32});
    const i64 panel = widest_panel(channels_);
    return axes_with(column_widths(taps_ * round_up(channels_, panel), panel), {64, 128});
  }

  double cost(TileValues& values, Rejection reject) const override {
    const WgmmaTile t(values);
    if (is_tf32() && (t.block_k != 32 || t.block_n % 32 != 0 || t.teams != 1))
      return reject("in TF32, BLOCK_K must be 32, BLOCK_N a multiple of 32, and TEAMS 1");
    // The output's gradient takes 16 registers for each 64 rows.
    if (is_tf32() && t.spare_registers() < 40 + t.block_m / t.consumers / 4)
      return reject("the sums of BLOCK_M x BLOCK_N do not fit the consumers' registers");
    if (t.block_k % 16 != 0 || t.block_k > 256) return reject("BLOCK_K must be a multiple of 16, up to 256");
    if (t.block_n % 16 != 0) return reject("BLOCK_N must be a multiple of 16, up to 256");
    if (t.block_n > max_panels * panel_of(t))
      return reject("BLOCK_N may span at most {} panels of {} channels", max_panels, panel_of(t));
    return fit(values, reject);
  }

  Recipe recipe(const TileValues& values) const override {
    const WgmmaTile t(values);
    const auto maps = [input = panel_box(g_, t.block_k, panel_of(t), channels_),
                       gradient = panel_box(g_, t.block_k, gradient_panel(), g_.out_channels)](
                          const Geometry& g, const ConvParams& params) {
      return std::array{input_map(g, params, input), matrix_map(g, g.output, params, gradient)};
    };
    Recipe recipe{.precision = fixed_order(g_.dtype, g_.math)};
    const Geometry g = add_repack(recipe, g_, repack_);
    const std::string_view kind = is_tf32() ? "tf32" : "wgmma";
    add_launches(recipe, g, values,
                 {jit::Template::builtin(text("conv_gradient/weight_{}.cu", kind)),
                  text("conv_backward_weight_{}", kind),
                  {{"POINTWISE", is_pointwise(g)}}},
                 maps);
    return recipe;
  }

 private:
  bool is_tf32() const { return g_.dtype == DType::f32; }
  i64 gradient_panel() const { return 128 / g_.element_bytes(); }
  i64 panel_of(const WgmmaTile& t) const override {
    return is_tf32() ? 32 : std::min(t.panel(), widest_panel(channels_));
  }
  i64 columns(const WgmmaTile& t) const override { return taps_ * round_up(channels_, panel_of(t)); }

  bool reads_a_matrix() const override {
    return repack_.input ? g_.maps_pixels_one_to_one() : is_pointwise(g_);
  }

  /// Only the launch that adds the parts knows the filter that was folded.
  bool goes_to_parts(i64 most_parts) const override {
    return most_parts > 1 || folds_ || gains_from_reordering(g_);
  }

  WgmmaMainloop loads_of(const WgmmaTile& t) const override {
    const i64 input_rows = t.block_n / panel_of(t) * t.block_k;
    const i64 size = g_.element_bytes();
    const i64 gradient_rows =
        std::min(t.block_m, round_up(g_.out_channels, gradient_panel())) / gradient_panel() * t.block_k;
    WgmmaMainloop mainloop{
        .other_microseconds = repack_microseconds(g_, repack_),
        .steps = ceil_div(g_.pixels(), t.block_k),
        .tma_rows = gradient_rows + input_rows,
        .im2col_pixels = g_.maps_pixels_one_to_one() ? 0 : input_rows,
        .empty_rows = steps_back(g_.out_channels, t.block_m)
                          ? 0
                          : real(gradient_rows) * empty_share(round_up(g_.out_channels, 64), t.block_m),
        .transposed_bytes = is_tf32() ? t.block_n * t.block_k * size : 0};
    mainloop.count_slow_rows(gradient_rows, 128, size * g_.out_channels,
                             steps_back(g_.out_channels, t.block_m));
    mainloop.count_slow_rows(input_rows, size * panel_of(t), size * channels_,
                             steps_back(channels_, panel_of(t)));
    return mainloop;
  }

  bool folds_;
  Repack repack_;
  // As the kernel sees them.
  i64 channels_;
  i64 taps_;
};

}  // namespace

void add_weight_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<WeightWgmma>(geometry, target));
}

}  // namespace kstamp::detail::conv
