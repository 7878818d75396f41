// The host side of templates/conv/planar_wgmma.cu.
#include "ops/conv/pixel_runs.hpp"
#include "ops/conv/swapped.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 span = 64;

bool tma_can_store_planes(const Geometry& g) {
  return g.types_allow_tma_store() && volume(g.out) % 8 == 0 && g.output_and_elements(has_whole_planes);
}

class PlanarWgmma final : public SwappedStrategy {
 public:
  PlanarWgmma(const Geometry& geometry, const Target& target, Filter filter)
      : SwappedStrategy(geometry, target, filter, tma_can_store_planes(geometry)) {}

  std::string_view name() const override { return "planar_wgmma"; }

  std::string refusal() const override {
    if (std::string reason = sliced_refusal(); !reason.empty()) return reason;
    if (g_.element_bytes() != 2) return "takes only f16 and bf16";
    return planes_refusal(g_, target_);
  }

  bool recommended() const override { return 2 * volume(g_.out) >= span; }

  std::vector<TileAxis> axes() const override { return axes_with({64, 128, 192, 256}); }

  bool worth_trying(const TileValues& values) const override {
    const WgmmaTile t(values);
    return is_sound(t) && (t.split_k == 1 || ceil_div(g_.in_channels, t.block_k) >= 4 * t.split_k);
  }

  double cost(TileValues& values, Rejection reject) const override {
    const WgmmaTile t(values);
    if (t.block_n % span != 0) return reject("BLOCK_N must be a multiple of {}", span);
    return fit(values, source_of(t), reject);
  }

  Recipe recipe(const TileValues& values) const override {
    const WgmmaTile t(values);
    const auto output = [](const Geometry& g, const Operand& operand, const ConvParams& params,
                           const Box& box) {
      return spans_map(g, with_rows_joined(operand), params.batch, {box.columns, span, 2 * span});
    };
    const auto input = [output, t](const Geometry& g, const ConvParams& params, const Box&) {
      return output(g, g.input, params, {.columns = t.block_k});
    };
    const auto tiles = [t, columns = image_columns()](const ConvParams& params) {
      return ceil_div(params.batch * columns, t.block_n);
    };
    return recipe_of(values, source_of(t), {input, output, tiles},
                     [](const Geometry&) { return std::vector{int_constant("STEP_TAPS", 1)}; });
  }

 private:
  i64 image_columns() const { return round_up(volume(g_.out), span); }

  SlicedSource source_of(const WgmmaTile& t) const {
    return keeping_filter_if_room(t, {.tiles = ceil_div(g_.batch * image_columns(), t.block_n),
                                      .pixels = t.block_n,
                                      .slices = 1,
                                      .loaded_rows = t.block_n,
                                      .room_rows = t.block_n,
                                      .reads_planes = true});
  }
};

}  // namespace

void add_planar_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target, Filter filter) {
  strategies.push_back(std::make_unique<PlanarWgmma>(geometry, target, filter));
}

}  // namespace kstamp::detail::conv
