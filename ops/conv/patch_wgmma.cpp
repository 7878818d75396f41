// The host side of templates/conv/patch_wgmma.cu.
#include <algorithm>

#include "ops/conv/pixel_runs.hpp"
#include "ops/conv/strategies.hpp"
#include "ops/conv/tma.hpp"
#include "ops/conv/wgmma_pipeline.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr std::size_t patch_ow_axis = 8;
constexpr std::size_t patch_oh_axis = 9;
constexpr i64 max_taps = 9;  // Each takes two registers for its offsets.
constexpr i64 unit = 4;      // Elements in 16 bytes.

/// A 1x1 filter over dense planes sees each plane as one long row, which tiles without waste.
Geometry with_planes_as_rows(Geometry g) {
  const auto is_flat = [](const Operand& operand) { return operand.pixel_stride(false, false) > 0; };
  if (g.dynamic || !g.maps_pixels_one_to_one() || volume(g.in) > max_int32 / 2 || !is_flat(g.input) ||
      !g.output_and_elements(is_flat)) {
    return g;
  }
  g.in = g.out = {1, 1, volume(g.in)};
  std::vector<Operand*> planes{&g.input, &g.output};
  for (Operand& operand : std::span(g.operands).last(g.element_operands().size())) planes.push_back(&operand);
  for (Operand* operand : planes) {
    operand->stride[width_axis] = operand->stride_multiple[width_axis] = operand->pixel_stride(false, false);
    operand->extent[width_axis] = g.in[2];
    for (const std::size_t axis : {depth_axis, height_axis}) {
      operand->extent[axis] = 1;
      operand->stride[axis] = operand->stride_multiple[axis] = 0;
    }
  }
  return g;
}

/// Whether each filter is one run of channels, with each channel's taps together.
bool has_plain_filters(const Geometry& g) {
  const Operand& w = g.weight;
  return (g.taps() == 1 || w.pixel_stride(false, false) == 1) &&
         (g.in_channels == 1 || w.stride[channel_axis] == g.taps()) && w.align >= 16 &&
         w.stride[outer_axis] > 0 && w.stride[outer_axis] % unit == 0;
}

/// The output pixels of a tile, and the input under them.
struct Patch {
  Patch(const Geometry& g, i64 tile_height, i64 tile_width)
      : block_oh(tile_height),
        block_ow(tile_width),
        height((tile_height - 1) * g.stride[1] + (g.kernel[1] - 1) * g.dilation[1] + 1),
        width(round_up(round_up(g.padding[2], unit) - g.padding[2] + (tile_width - 1) * g.stride[2] +
                           (g.kernel[2] - 1) * g.dilation[2] + 1,
                       unit)),
        per_image(ceil_div(g.out[1], tile_height) * ceil_div(g.out[2], tile_width)) {
    // With one tap, neighbouring lanes read neighbouring planes, which then lie 8 banks apart.
    if (g.taps() == 1 && width % 16 == 0) width += 8;
  }

  i64 block_oh, block_ow, height, width, per_image;
};

class PatchWgmma final : public Strategy {
 public:
  PatchWgmma(const Geometry& geometry, const Target& target)
      : g_(geometry.math == Math::tf32 ? with_planes_as_rows(geometry) : geometry), target_(target) {}

  std::string_view name() const override { return "patch_wgmma"; }

  std::string refusal() const override {
    if (g_.math != Math::tf32) return "takes only f32 with \"math\": \"tf32\"";
    if (std::string reason = wgmma_refusal(g_, target_); !reason.empty()) return reason;
    if (g_.groups != 1) return text("takes no groups, but \"groups\" is {}", g_.groups);
    if (g_.dynamic) return "takes no dynamic extents";
    if (g_.in[0] != 1 || g_.out[0] != 1 || g_.padding[0] != 0 || g_.kernel[0] != 1)
      return "takes at most two spatial axes";
    if (g_.taps() > max_taps)
      return text("takes at most {} taps, but this filter has {}", max_taps, g_.taps());
    if (volume(g_.in) == 0 || !tma_can_address(g_.input, width_axis)) {
      return "needs a channels-first input whose rows start on multiples of 16 bytes";
    }
    if (!has_plain_filters(g_))
      return "needs dense channels-first filters that start on multiples of 16 bytes";
    return {};
  }

  std::string_view cost_model() const override { return wgmma_cost_model; }

  std::vector<TileAxis> axes() const override {
    std::vector<int> depths{16};
    if (g_.taps() <= 3 && g_.in_channels > 16) depths = {32};
    if (g_.taps() == 1 && g_.in_channels >= 128) depths.push_back(64);
    return {{"BLOCK_M", {64, 128, 192}},
            {"BLOCK_N", wgmma_widths(g_, 128)},
            {"BLOCK_K", depths},
            {"CONSUMERS", {0}},
            {"TEAMS", {1, 2}},
            {"SPLIT_K", {1, 2, 4}},
            {"BLOCKS_PER_SM", {1, 2, 3}},
            {"STAGES", {0}},
            {"BLOCK_OW", {0}},
            {"BLOCK_OH", {0}}};
  }

  bool worth_trying(const TileValues& values) const override {
    TileValues whole = values;
    if (whole[consumers_axis] == 0) whole[consumers_axis] = std::max(1, whole[0] / 64);
    const WgmmaTile t(whole);
    // Two groups of operands, and the offsets of each tap for two pixels.
    if (t.spare_registers() <
        48 + t.block_k + 5 * g_.taps() + 16 * std::max<i64>(g_.live_pixel_operands() - 1, 0))
      return false;
    if (t.blocks_per_sm > 2 && g_.taps() > 1) return false;
    if (t.block_n == 16 && g_.out_channels > 16) return false;
    return t.split_k == 1 || (t.block_m <= 128 && ceil_div(g_.in_channels, t.block_k) >= 2 * t.split_k);
  }

  double cost(TileValues& values, Objection object) const override {
    if (values[consumers_axis] == 0) values[consumers_axis] = std::max(1, values[0] / 64);
    const WgmmaTile t(values);
    if (t.block_m != 64 * t.consumers) return object("BLOCK_M must be 64 times CONSUMERS");
    if (t.block_k % 16 != 0 || t.block_k > 64) return object("BLOCK_K must be 16, 32, 48 or 64");
    const std::optional<Patch> patch = best_patch(t.block_m, values[patch_oh_axis], values[patch_ow_axis]);
    if (!patch) {
      return object(
          "no BLOCK_OH x BLOCK_OW within BLOCK_M has a patch of at most {0} x {0} that starts on 16 bytes",
          max_box);
    }
    values[patch_oh_axis] = static_cast<int>(patch->block_oh);
    values[patch_ow_axis] = static_cast<int>(patch->block_ow);
    return fit_wgmma_tile(g_, target_, values, mainloop_of(t, *patch), object);
  }

  Recipe recipe(const TileValues& values) const override {
    const WgmmaTile t(values);
    const Patch patch(g_, values[patch_oh_axis], values[patch_ow_axis]);
    jit::KernelSpec kernel{jit::Template::builtin("conv/patch_wgmma.cu"), "conv_patch_wgmma", g_.constants()};
    stamp_tile(values, kernel);
    kernel.constants.push_back(int_constant("PATCH_H", patch.height));
    kernel.constants.push_back(int_constant("PATCH_W", patch.width));
    const bool is_paired =
        g_.maps_pixels_one_to_one() && patch.block_ow % 2 == 0 && pixel_run(g_, g_.output) > 1;
    kernel.constants.push_back({"PAIRED", is_paired});

    Launch launch = wgmma_launch(std::move(kernel), t, mainloop_of(t, patch));
    const Box panel{t.block_n, panel_terms(t), panel_terms(t) * g_.element_bytes()};
    launch.bind = [g = g_, t, patch, weight = filter_rows_map(g_, panel), sm_count = target_.sm_count](
                      const Call& call, Binding& binding) {
      const ConvParams params = g.params(call);
      binding.set_grid(t.blocks(params.batch * patch.per_image * t.channel_tiles(g), sm_count));
      binding.pass_map(planes_map(g, params, {t.block_k, patch.height, patch.width}), params.input);
      binding.pass_map(weight, params.weight);
      binding.pass(params);
    };
    return {{std::move(launch)}, 0, fixed_order(g_.dtype, g_.math)};
  }

 private:
  static constexpr std::size_t consumers_axis = 3;

  i64 panel_terms(const WgmmaTile& t) const { return t.block_k * g_.taps() % 32 == 0 ? 32 : 16; }

  /// The shape that covers an image with the fewest tiles and the least halo. A pin of 0 leaves that side
  /// free.
  std::optional<Patch> best_patch(i64 pixels, i64 pinned_height, i64 pinned_width) const {
    std::optional<Patch> best;
    const auto effort = [&](const Patch& p) {
      // Rows that end inside a sector or a cache line are slower to load and to store.
      const i64 penalty = p.block_ow >= g_.out[2] || p.block_ow % 32 == 0 ? 0 : p.block_ow % 8 == 0 ? 1 : 4;
      return p.per_image * (4 * g_.taps() * pixels + p.height * p.width + penalty * pixels / 2);
    };
    const i64 widest = pinned_width > 0 ? pinned_width : std::min(pixels, round_up(g_.out[2], unit));
    for (i64 width = pinned_width > 0 ? pinned_width : unit; width <= widest; width += unit) {
      const i64 height = pinned_height > 0 ? pinned_height : std::min(g_.out[1], pixels / width);
      if (height == 0 || height * width > pixels || width * g_.stride[2] % unit != 0) continue;
      const Patch patch(g_, height, width);
      if (std::max(patch.height, patch.width) <= max_box && (!best || effort(patch) <= effort(*best)))
        best = patch;
    }
    return best;
  }

  WgmmaMainloop mainloop_of(const WgmmaTile& t, const Patch& patch) const {
    const i64 terms = t.block_k * g_.taps();
    return {
        .tiles = g_.batch * patch.per_image * t.channel_tiles(g_),
        .memory_bytes = g_.least_bytes(),
        .steps = ceil_div(g_.in_channels, t.block_k),
        .reduction_bytes = terms * g_.element_bytes(),
        .loaded_bytes = (t.block_n * terms + t.block_k * patch.height * patch.width) * g_.element_bytes(),
        .tma_rows = t.block_n * terms / panel_terms(t) + t.block_k * patch.height * ceil_div(patch.width, 32),
        .empty_rows = real(t.block_n * terms) / 32 * empty_share(g_.out_channels, t.block_n),
        .operand_in_registers = true,
        .channel_lanes = g_.channel_lanes()};
  }

  Geometry g_;
  const Target& target_;
};

}  // namespace

void add_patch_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<PatchWgmma>(geometry, target));
}

}  // namespace kstamp::detail::conv
