// The host side of templates/conv/halo_wgmma.cu.
#include <algorithm>
#include <optional>

#include "api/conv/patch_tile.hpp"
#include "api/conv/swapped.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr std::size_t step_taps_axis = 8;
constexpr std::size_t block_ow_axis = 9;
constexpr std::size_t block_oh_axis = 10;
constexpr i64 max_step_taps = 9;  // A step's products are unrolled.

bool tma_can_store_patches(const Geometry& g) {
  return g.element_bytes() == 2 && g.out_channels % 8 == 0 && tma_can_address(g.output) &&
         (!g.has(EpilogueStep::Kind::residual) || tma_can_address(g.residual));
}

class HaloWgmma final : public SwappedStrategy {
 public:
  HaloWgmma(const Geometry& geometry, const Target& target, Filter filter)
      : SwappedStrategy(geometry, target, filter, tma_can_store_patches(geometry)) {
    if (refusal().empty()) patches_ = PatchTiles(g_);
  }

  std::string_view name() const override { return "halo_wgmma"; }

  std::string refusal() const override {
    if (std::string reason = shared_refusal(); !reason.empty()) return reason;
    if (g_.dynamic) return "takes no dynamic extents";
    if (g_.stride[1] != 1 || g_.stride[2] != 1) return "takes only a stride of 1 along the last two axes";
    if (volume(g_.in) == 0 || volume(g_.out) == 0) return "cannot load an empty input";
    return {};
  }

  bool recommended() const override { return plane_taps() > 1 && fills_tma_rows(g_); }

  std::vector<TileAxis> axes() const override {
    std::vector<int> step_taps;
    for (const i64 taps : {i64{1}, g_.kernel[2], plane_taps()}) {
      if (taps <= max_step_taps && (step_taps.empty() || taps > step_taps.back()))
        step_taps.push_back(static_cast<int>(taps));
    }
    std::vector<TileAxis> axes = axes_with(patches_.widths());
    axes.insert(axes.end(), {{"STEP_TAPS", step_taps}, {"BLOCK_OW", {0}}, {"BLOCK_OH", {0}}});
    return axes;
  }

  bool worth_trying(const TileValues& values) const override {
    const WgmmaTile t(values);
    if (!is_sound(t) || (t.blocks_per_sm > 1 && t.warpgroups() > 1)) return false;
    const i64 step_taps = values[step_taps_axis];
    if (keeps_filter(t, step_taps)) return true;
    // A step should outlast its barriers, and leave room for several stages.
    const i64 tap_bytes = t.block_m * t.block_k * g_.element_bytes();
    const bool likes_rows = g_.kernel[2] <= max_step_taps && tap_bytes * g_.kernel[2] <= 24 << 10 &&
                            t.block_n * tap_bytes <= 128 * (8 << 10);
    return step_taps == (likes_rows ? g_.kernel[2] : 1);
  }

  double cost(TileValues& values, Objection object) const override {
    const WgmmaTile t(values);
    const i64 step_taps = values[step_taps_axis];
    if ((step_taps != 1 && step_taps != g_.kernel[2] && step_taps != plane_taps()) ||
        step_taps > max_step_taps)
      return object("STEP_TAPS must be one tap, a row or a plane of the filter, up to {}", max_step_taps);
    const std::optional<PatchTile> patch =
        patches_.best(g_, t.block_n, values[block_oh_axis], values[block_ow_axis]);
    if (!patch) {
      return object("no BLOCK_OH x BLOCK_OW within BLOCK_N has a patch of at most {0} x {0}",
                    PatchTile::max_side);
    }
    values[block_oh_axis] = static_cast<int>(patch->block_oh);
    values[block_ow_axis] = static_cast<int>(patch->block_ow);
    return fit(values, source_of(t, step_taps, *patch), object);
  }

  Recipe recipe(const TileValues& values) const override {
    const WgmmaTile t(values);
    const PatchTile patch(g_, values[block_oh_axis], values[block_ow_axis]);
    Maps maps{[patch](const Geometry& g, const ConvParams& params, const Box& box) {
                return patches_map(g, g.input, params.batch, patch.height, patch.width, box);
              },
              [patch](const Geometry& g, const Operand& operand, const ConvParams& params, const Box& box) {
                return patches_map(g, operand, params.batch, patch.block_oh, patch.block_ow, box);
              },
              [patch](const ConvParams& params) { return params.batch * params.out[0] * patch.per_plane; }};
    return recipe_of(
        values, source_of(t, values[step_taps_axis], patch), std::move(maps), [&](const Geometry&) {
          return std::vector{int_constant("PATCH_H", patch.height), int_constant("PATCH_W", patch.width),
                             int_constant("PATCH_ROOM", patch.room(t.block_n))};
        });
  }

 private:
  i64 plane_taps() const { return g_.kernel[1] * g_.kernel[2]; }

  bool keeps_filter(const WgmmaTile& t, i64 step_taps) const {
    return step_taps == plane_taps() && can_keep_filter(t) &&
           3 * filter_bytes(t) <= 2 * wgmma_room(target_, t);
  }

  SwappedSource source_of(const WgmmaTile& t, i64 step_taps, const PatchTile& patch) const {
    return {.tiles = g_.batch * g_.out[0] * patch.per_plane,
            .pixels = patch.block_oh * patch.block_ow,
            .slices = g_.kernel[0],
            .step_taps = step_taps,
            .taps = plane_taps(),
            .loaded_rows = patch.height * patch.width,
            .room_rows = patch.room(t.block_n),
            .keeps_filter = keeps_filter(t, step_taps),
            .row_run = patch.row_run()};
  }

  PatchTiles patches_;
};

}  // namespace

void add_halo_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target, Filter filter) {
  strategies.push_back(std::make_unique<HaloWgmma>(geometry, target, filter));
}

}  // namespace kstamp::detail::conv
