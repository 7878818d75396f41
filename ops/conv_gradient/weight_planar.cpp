// The host side of templates/conv_gradient/weight_planar.cu.
#include <algorithm>

#include "ops/conv/pixel_runs.hpp"
#include "ops/conv/tma.hpp"
#include "ops/conv_gradient/strategies.hpp"
#include "ops/conv_gradient/weight_pipeline.hpp"

namespace kstamp::detail::conv {
namespace {

class WeightPlanar final : public WeightPipeline {
 public:
  WeightPlanar(const Geometry& geometry, const Target& target) : WeightPipeline(geometry, target) {}

  std::string_view name() const override { return "planar_wgmma"; }

  std::string refusal() const override {
    if (std::string reason = wgmma_refusal(g_, target_); !reason.empty()) return reason;
    if (std::string reason = planes_refusal(g_, target_); !reason.empty()) return reason;
    if (!has_whole_planes(g_.output))
      return "needs a channels-first grad_output whose planes are dense and start on multiples of 16 bytes";
    return {};
  }

  std::vector<TileAxis> axes() const override {
    const i64 plane_bytes = volume(g_.out) * g_.element_bytes();
    const i64 row_bytes = plane_bytes <= 32 ? 32 : plane_bytes <= 64 ? 64 : 128;
    return axes_with(column_widths(g_.in_channels, 16), {static_cast<int>(row_bytes / g_.element_bytes())});
  }

  double cost(TileValues& values, Rejection reject) const override {
    const WgmmaTile t(values);
    if (!fits_a_swizzle(g_, t, reject)) return Rejection::impossible;
    if (t.block_n % 16 != 0) return reject("BLOCK_N must be a multiple of 16, up to 256");
    return fit(values, reject);
  }

  Recipe recipe(const TileValues& values) const override {
    const auto maps = [t = WgmmaTile(values)](const Geometry& g, const ConvParams& params) {
      const auto map_of = [&](const Operand& operand, i64 rows) {
        return spans_map(
            g, with_rows_joined(operand), params.batch,
            {std::min(rows, operand.extent[channel_axis]), t.block_k, t.block_k * g.element_bytes()});
      };
      return std::array{map_of(g.input, t.block_n), map_of(g.output, t.block_m)};
    };
    Recipe recipe{.precision = fixed_order(g_.dtype, g_.math)};
    add_launches(
        recipe, g_, values,
        {jit::Template::builtin("conv_gradient/weight_planar.cu"), "conv_backward_weight_planar", {}}, maps);
    return recipe;
  }

 private:
  i64 panel_of(const WgmmaTile& t) const override { return t.panel(); }
  i64 columns(const WgmmaTile& /*tile*/) const override { return g_.in_channels; }

  WgmmaMainloop loads_of(const WgmmaTile& t) const override {
    const i64 rows = std::min(t.block_m, g_.out_channels) + std::min(t.block_n, g_.in_channels);
    WgmmaMainloop mainloop{.steps = g_.batch * ceil_div(volume(g_.out), t.block_k), .tma_rows = rows};
    // Each block has one tile, so the last and emptiest sets the time.
    for (const auto& [channels, lines] :
         {std::pair(g_.out_channels, t.block_m), {g_.in_channels, t.block_n}}) {
      if (channels > lines && !steps_back(channels, lines))
        mainloop.empty_rows += real(round_up(channels, lines) - channels);
    }
    mainloop.count_slow_rows(rows, t.block_k * g_.element_bytes(), volume(g_.out) * g_.element_bytes());
    return mainloop;
  }
};

}  // namespace

void add_weight_planar(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<WeightPlanar>(geometry, target));
}

}  // namespace kstamp::detail::conv
