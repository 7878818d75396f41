// The host side of templates/conv/planes_wgmma.cu.
#include <algorithm>

#include "api/conv/patch_tile.hpp"
#include "api/conv/swapped.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr std::size_t consumers_axis = 3;
constexpr std::size_t crews_axis = 8;
constexpr std::size_t crew_warps_axis = 9;
constexpr std::size_t block_ow_axis = 10;
constexpr std::size_t block_oh_axis = 11;
constexpr i64 max_box = 256;
constexpr i64 max_taps = 31;  // So that 8 channels' weights fit a box.
constexpr i64 max_loads_in_flight = 64;

/// With the consumers worked out, and the crews counted.
WgmmaTile tile_of(const TileValues& values) {
  WgmmaTile t(values);
  if (t.consumers == 0) t.consumers = std::max<i64>(1, t.block_m / 64);
  t.loader_warps = i64{values[crews_axis]} * values[crew_warps_axis];
  return t;
}

class PlanesWgmma final : public Strategy {
 public:
  PlanesWgmma(const Geometry& geometry, const Target& target) : g_(geometry), target_(target) {
    if (refusal().empty()) patches_ = PatchTiles(g_, 8 / (g_.stride[1] * g_.stride[2]));
  }

  std::string_view name() const override { return "planes_wgmma"; }
  std::string_view cost_model() const override { return wgmma_cost_model; }

  std::string refusal() const override {
    if (g_.math != Math::tf32) return "takes only f32 with \"math\": \"tf32\"";
    if (std::string reason = wgmma_refusal(g_, target_); !reason.empty()) return reason;
    if (g_.groups != 1) return text("takes no groups, but \"groups\" is {}", g_.groups);
    if (g_.dynamic) return "takes no dynamic extents";
    if (g_.in[0] != 1 || g_.out[0] != 1 || g_.padding[0] != 0 || g_.kernel[0] != 1)
      return "takes at most two spatial axes";
    if (g_.taps() == 1 || g_.taps() > max_taps)
      return text("takes 2 to {} taps, but this filter has {}", max_taps, g_.taps());
    if (g_.stride[1] > 2 || g_.stride[2] > 2) return "takes only a stride of 1 or 2";
    if (volume(g_.in) == 0 || volume(g_.out) == 0) return "cannot load an empty input";
    if (!tma_can_load_filter_rows(g_))
      return "needs dense channels-first filters that start on multiples of 16 bytes";
    return {};
  }

  std::vector<TileAxis> axes() const override {
    std::vector<int> heights{64};
    if (g_.out_channels > 64) heights.push_back(128);
    std::vector<int> depths{8};
    if (g_.in_channels > 8 && weight_pitch(16) <= max_box) depths.push_back(16);
    return {
        {"BLOCK_M", heights}, {"BLOCK_N", patches_.widths()}, {"BLOCK_K", depths},       {"CONSUMERS", {0}},
        {"TEAMS", {1, 2}},    {"SPLIT_K", {1, 2, 3, 4}},      {"BLOCKS_PER_SM", {1, 2}}, {"STAGES", {0}},
        {"CREWS", {2, 4}},    {"CREW_WARPS", {4, 2}},         {"BLOCK_OW", {0}},         {"BLOCK_OH", {0}}};
  }

  bool worth_trying(const TileValues& values) const override {
    const WgmmaTile t = tile_of(values);
    // Two groups of weights, and the epilogue's addresses.
    const i64 needed = t.block_n > 128 ? 60 : 72;
    if (t.spare_registers() < needed) return false;
    // A thread's loads of a step, less the halo, should be one batch, with registers left for addresses.
    const i64 loads = t.block_n * g_.stride[1] * g_.stride[2] * t.block_k / (32 * values[crew_warps_axis]);
    const i64 registers = t.spare_registers() + t.block_n / 2;
    if (loads > (registers <= 128 ? 40 : max_loads_in_flight)) return false;
    // Eight warps where they fit. More than two crews are for short steps.
    WgmmaTile fuller = t;
    fuller.loader_warps = 8;
    if (t.loader_warps > 8 || (t.loader_warps < 8 && fuller.spare_registers() >= needed + 16)) return false;
    if (values[crews_axis] > 2 && (t.block_k > 8 || t.block_m * t.block_n > 128 * 64)) return false;
    if (t.block_k > 8 && (t.block_m > 64 || t.block_n > 128)) return false;
    return t.split_k == 1 || (t.blocks_per_sm == 1 && t.block_n <= 128 && steps(t) >= 4 * t.split_k);
  }

  double cost(TileValues& values, Objection object) const override {
    const WgmmaTile t = tile_of(values);
    values[consumers_axis] = static_cast<int>(t.consumers);
    const int crews = values[crews_axis];
    const int crew_warps = values[crew_warps_axis];
    if (t.block_m != 64 * t.consumers) return object("BLOCK_M must be 64 times CONSUMERS");
    if (t.block_k % 8 != 0 || t.block_k > 32 || weight_pitch(t.block_k) > max_box)
      return object("BLOCK_K must be 8, 16, 24 or 32, and have under {} weights a filter", max_box);
    if ((crew_warps != 1 && crew_warps != 2 && crew_warps != 4) || t.loader_warps > 8)
      return object("CREW_WARPS must be 1, 2 or 4, and all CREWS have at most 8 warps");
    if (t.spare_registers() < 48) return object("the sums of BLOCK_N columns do not fit the registers");
    const std::optional<PatchTile> patch =
        patches_.best(g_, t.block_n, values[block_oh_axis], values[block_ow_axis]);
    if (!patch)
      return object("no BLOCK_OH x BLOCK_OW within BLOCK_N has a patch of at most {0} x {0}",
                    PatchTile::max_side);
    values[block_oh_axis] = static_cast<int>(patch->block_oh);
    values[block_ow_axis] = static_cast<int>(patch->block_ow);

    const double microseconds = fit_wgmma_tile(g_, target_, values, feed_of(t, *patch), object);
    int& stages = values[WgmmaTile::stages_axis];
    if (stages == 0) return microseconds;  // It has objected.
    if (t.stages == 0 && t.teams > 1 && stages > crews) stages -= stages % crews;
    if (stages < crews || (t.teams > 1 && stages % crews != 0))
      return object("STAGES must be at least CREWS, and with two TEAMS a multiple of it");
    return microseconds;
  }

  Recipe recipe(const TileValues& values) const override {
    const WgmmaTile t = tile_of(values);
    const PatchTile patch(g_, values[block_oh_axis], values[block_ow_axis]);
    jit::KernelSpec kernel{jit::Template::builtin("conv/planes_wgmma.cu"), "conv_planes_wgmma",
                           g_.constants()};
    stamp_tile(values, kernel);
    kernel.constants.push_back(int_constant("PATCH_W", patch.width));
    kernel.constants.push_back(int_constant("PATCH_ROOM", phase_room(t, patch)));
    kernel.constants.push_back(int_constant("PIXEL_RUN", output_run(g_, {.row_run = patch.row_run()})));

    Launch launch = wgmma_launch(std::move(kernel), t, feed_of(t, patch));
    launch.bind = [g = g_, t, per_image = patch.per_plane * ceil_div(g_.out_channels, t.block_m),
                   weight = filter_rows_map(g_, {weight_rows(t), weight_pitch(t.block_k), 0}),
                   sm_count = target_.sm_count](const Call& call, Binding& binding) {
      const ConvParams params = g.params(call);
      binding.set_grid(t.blocks(params.batch * per_image, sm_count));
      binding.pass_map(weight, params.weight);
      binding.pass(params);
    };
    return {{std::move(launch)}, 0, fixed_order(g_.dtype, g_.math)};
  }

 private:
  i64 steps(const WgmmaTile& t) const { return ceil_div(g_.in_channels, t.block_k); }
  i64 weight_pitch(i64 block_k) const { return block_k * g_.taps() + 4; }
  i64 weight_rows(const WgmmaTile& t) const { return std::min(t.block_m, g_.out_channels); }

  /// Neighbouring lanes store to two phases, which then lie half of the banks apart.
  i64 phase_room(const WgmmaTile& t, const PatchTile& patch) const {
    const i64 room = patch.room(t.block_n);
    return g_.stride[2] == 1 ? room : round_up(room - 4, 8) + 4;
  }

  WgmmaFeed feed_of(const WgmmaTile& t, const PatchTile& patch) const {
    const i64 pixel_bytes = g_.stride[1] * g_.stride[2] * t.block_k * g_.element_bytes();
    const i64 filter_bytes = weight_pitch(t.block_k) * g_.element_bytes();
    const i64 stage_bytes = round_up(weight_rows(t), 16) * filter_bytes + phase_room(t, patch) * pixel_bytes;
    return {
        .tiles = g_.batch * patch.per_plane * ceil_div(g_.out_channels, t.block_m),
        .memory_bytes = g_.least_bytes(),
        .steps = steps(t),
        .reduction_bytes = t.block_k * g_.taps() * g_.element_bytes(),
        .loaded_bytes = weight_rows(t) * filter_bytes + patch.height * patch.width * pixel_bytes,
        .tma_rows = weight_rows(t) * ceil_div(filter_bytes, 128),
        .operand_in_registers = true,
        .swapped = WgmmaFeed::Swapped{.stage_bytes = round_up(stage_bytes, 1024),
                                      .buffer_bytes = relay_bytes(g_, t),
                                      .input_row_bytes = patch.width * g_.stride[2] * g_.element_bytes()}};
  }

  Geometry g_;
  const Target& target_;
  PatchTiles patches_;
};

}  // namespace

void add_planes_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<PlanesWgmma>(geometry, target));
}

}  // namespace kstamp::detail::conv
