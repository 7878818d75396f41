// The host side of templates/conv/swapped_wgmma.cu, and of flipped_wgmma.cu.
#include "ops/conv/swapped.hpp"

namespace kstamp::detail::conv {
namespace {

class SwappedWgmma final : public SwappedStrategy {
 public:
  SwappedWgmma(const Geometry& geometry, const Target& target, Filter filter)
      : SwappedStrategy(geometry, target, filter, tma_can_store(geometry)),
        is_pointwise_(is_pointwise(geometry)) {}

  std::string_view name() const override { return gathers_filter() ? "flipped_wgmma" : "swapped_wgmma"; }

  std::string refusal() const override {
    const std::string reason = shared_refusal();
    return reason.empty() ? im2col_refusal(g_) : reason;
  }

  /// With few channels most of its rows are empty, which costs little only beside the loads of a 1x1 filter.
  bool recommended() const override {
    return g_.out_channels > (g_.taps() == 1 ? 8 : 32) && fills_tma_rows(g_);
  }

  std::vector<TileAxis> axes() const override {
    // The odd widths fit a known number of pixels to the SMs.
    std::vector<TileAxis> axes =
        g_.dynamic ? axes_with({32, 64, 128, 192})
                   : axes_with({16, 32, 56, 64, 80, 96, 104, 112, 128, 160, 192, 200, 224, 256});
    const bool is_deep = g_.groups == 1 && g_.taps() * g_.in_channels * g_.element_bytes() >= 768;
    axes.push_back({"CLUSTER_M", is_deep && is_pointwise_ ? std::vector{1, 2} : std::vector{1}, true});
    axes.push_back({"CLUSTER_N", is_deep ? std::vector{1, 2} : std::vector{1}, true});
    return axes;
  }

  bool worth_trying(const TileValues& values) const override {
    const WgmmaTile t(values);
    if (!is_sound(t)) return false;
    if (cluster_of(values).blocks() > 1 && (t.split_k > 1 || t.blocks_per_sm > 1 || t.block_n < 56))
      return false;
    // Narrow tiles are for problems too small to fill the GPU.
    if (t.block_n < 64 && t.warpgroups() > 1) return false;
    const i64 steps = g_.taps() * ceil_div(g_.group_in(), t.block_k);
    return t.split_k == 1 || (steps >= 4 * t.split_k &&
                              (t.consumers == 1 ? t.block_n <= 112 : t.block_n >= 64 && t.split_k <= 4));
  }

  double cost(TileValues& values, Rejection reject) const override {
    if (cluster_of(values).m > 1 &&
        (!is_pointwise_ || g_.groups > 1 || ceil_div(g_.out_channels, WgmmaTile(values).block_m) % 2 != 0))
      return reject(
          "CLUSTER_M needs a 1x1 filter with no stride or groups, and an even number of tiles of channels");
    return fit(values, source_of(values), reject);
  }

  Recipe recipe(const TileValues& values) const override {
    const WgmmaTile t(values);
    const auto tiles = [t](const ConvParams& params) { return ceil_div(pixels_of(params), t.block_n); };
    return recipe_of(values, source_of(values), {input_map, output_map, tiles}, [](const Geometry& g) {
      return std::vector<jit::Constant>{{"POINTWISE", is_pointwise(g)}, int_constant("STEP_TAPS", 1)};
    });
  }

 private:
  static TileCluster cluster_of(const TileValues& values) { return {values[8], values[9]}; }

  SlicedSource source_of(const TileValues& values) const {
    const WgmmaTile t(values);
    return keeping_filter_if_room(t, {.tiles = ceil_div(g_.pixels(), t.block_n),
                                      .pixels = t.block_n,
                                      .slices = g_.taps(),
                                      .cluster = cluster_of(values),
                                      .loaded_rows = t.block_n,
                                      .room_rows = t.block_n,
                                      .is_im2col = !is_pointwise_});
  }

  bool is_pointwise_;
};

}  // namespace

void add_swapped_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target,
                       Filter filter) {
  strategies.push_back(std::make_unique<SwappedWgmma>(geometry, target, filter));
}

}  // namespace kstamp::detail::conv
