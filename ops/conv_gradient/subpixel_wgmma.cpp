// The host side of templates/conv_gradient/subpixel_wgmma.cu.
#include <algorithm>
#include <utility>

#include "ops/conv/tma.hpp"
#include "ops/conv/wgmma_pipeline.hpp"
#include "ops/conv_gradient/strategies.hpp"

namespace kstamp::detail::conv {
namespace {

/// The transposed convolution, with its weight's axes named as in any convolution: the outer one is the
/// output channel.
Geometry transposed_of(const Geometry& forward) {
  Geometry g = reversed(forward);
  for (auto* of_axis : {&g.weight.extent, &g.weight.stride, &g.weight.stride_multiple})
    std::swap((*of_axis)[outer_axis], (*of_axis)[channel_axis]);
  return g;
}

/// The convolution of stride 1 from a transposed convolution's input to its cells.
Geometry subpixel_cells(Geometry g) {
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const i64 stride = std::exchange(g.stride[axis], 1);
    g.kernel[axis] = ceil_div(g.kernel[axis], stride);
    g.out[axis] = ceil_div(g.out[axis] + g.padding[axis] % stride, stride);
    const i64 reach = (g.kernel[axis] - 1) * g.dilation[axis];
    g.padding[axis] = reach - g.padding[axis] / stride;
    g.padding_end[axis] = g.out[axis] + reach - g.in[axis] - g.padding[axis];
  }
  return g;
}

class SubpixelWgmma final : public Strategy {
 public:
  SubpixelWgmma(const Geometry& geometry, const Target& target)
      : forward_(geometry),
        g_(transposed_of(geometry)),
        wide_(subpixel_cells(g_)),
        target_(target),
        k_major_weights_(g_.element_bytes() != 2 || tma_repack(forward_).weight),
        repack_{tma_repack(g_).input, k_major_weights_ && tma_repack(g_).weight},
        repack_microseconds_(repack_microseconds(g_, repack_)) {
    if (has_few_columns()) wide_.out_channels = volume(g_.stride) * round_up(g_.out_channels, widest_panel());
  }

  std::string_view name() const override { return "subpixel_wgmma"; }

  std::string refusal() const override {
    if (g_.in_channels == 0) return "needs at least one channel to sum over";
    if (std::string reason = wgmma_refusal(g_, target_); !reason.empty()) return reason;
    if (g_.dynamic) return "takes no dynamic extents";
    if (g_.stride == Triple{1, 1, 1}) return "needs a stride above 1";
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (g_.kernel[axis] % g_.stride[axis] != 0 || (g_.stride[axis] > 1 && g_.dilation[axis] > 1))
        return "needs an undilated filter whose extents are multiples of the stride";
    }
    if (!has_few_columns()) return text("takes at most {} phases of {} channels", most_phases, most_channels);
    return tma_refusal(wide_, target_);
  }

  /// With fewer channels, most of each panel is empty.
  bool recommended() const override { return g_.out_channels >= 8; }

  std::string_view cost_model() const override { return wgmma_cost_model; }

  std::vector<TileAxis> axes() const override {
    std::vector<TileAxis> axes = wgmma_axes(wide_);
    // A thread stores 16 bytes at a time only from a panel of 32 channels or more.
    std::erase_if(axes[1].values, [&](int width) { return width % std::min<i64>(widest_panel(), 32) != 0; });
    return axes;
  }

  bool worth_trying(const TileValues& values) const override {
    // A thread stores one panel at a time. With one slab that takes as few registers as a TMA store does, and
    // each further slab takes those of two cells' positions.
    const WgmmaTile t(values);
    const i64 slabs = t.block_m / t.consumers / 64;
    const bool is_light = slabs == 1 && g_.pixel_operands().empty() && g_.output.element_bytes == 2;
    return is_promising(wide_, t, is_light) && t.spare_registers() >= 28 * slabs;
  }

  double cost(TileValues& values, Rejection reject) const override {
    const WgmmaTile t(values);
    if (!fits_a_swizzle(g_, t, reject)) return Rejection::impossible;
    return fit_wgmma_tile(g_, target_, values, mainloop_of(t), reject);
  }

  Recipe recipe(const TileValues& values) const override {
    const WgmmaTile t(values);
    Recipe recipe{.precision = fixed_order(g_.dtype, g_.math)};
    const Geometry g = add_repack(recipe, g_, repack_);
    const Geometry cells = subpixel_cells(g);

    jit::KernelSpec kernel{jit::Template::builtin("conv_gradient/subpixel_wgmma.cu"), "conv_subpixel_wgmma",
                           cells.constants()};
    stamp_tile(values, kernel);
    kernel.constants.insert(kernel.constants.end(), {{"POINTWISE", is_pointwise(cells)},
                                                     {"K_MAJOR_WEIGHTS", k_major_weights_},
                                                     int_constant("PHASE_PANEL", panel(t))});
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const char letter = "DHW"[axis];
      kernel.constants.insert(kernel.constants.end(),
                              {int_constant(text("PHASES_{}", letter), g.stride[axis]),
                               int_constant(text("CROPPED_{}", letter), g.padding[axis] % g.stride[axis]),
                               int_constant(text("EXTENT_{}", letter), g.out[axis])});
    }
    recipe.launches.push_back(wgmma_launch(std::move(kernel), t, mainloop_of(t)));

    const jit::TensorMapSpec weight =
        k_major_weights_ ? weight_map(g, channel_rows(g, panel(t), t.block_k))
                         : weight_map(forward_, panel_box(forward_, t.block_k, panel(t), g.out_channels));
    recipe.launches.back().bind = [cells, t, weight, across = column_tiles(t), sm_count = target_.sm_count](
                                      const Call& call, Binding& binding) {
      const ConvParams params = cells.params(call);
      binding.set_grid(t.blocks(ceil_div(pixels_of(params), t.block_m) * across, sm_count));
      binding.pass_map(input_map(cells, params, channel_rows(cells, t.block_m, t.block_k)), params.input);
      binding.pass_map(weight, params.weight);
      binding.pass(params);
    };
    return recipe;
  }

 private:
  /// Their product, and so a column's number, fits an int.
  static constexpr i64 most_phases = 4096;
  static constexpr i64 most_channels = 1 << 18;

  bool has_few_columns() const {
    return real(g_.stride[0]) * real(g_.stride[1]) * real(g_.stride[2]) <= most_phases &&
           g_.out_channels <= most_channels;
  }

  /// PHASE_PANEL, and the most that it is in any tile.
  i64 panel(const WgmmaTile& t) const { return std::min(t.panel(), widest_panel()); }
  i64 widest_panel() const {
    return g_.out_channels <= 16 ? 16 : std::min<i64>(lowest_bit(round_up(g_.out_channels, 32)), 64);
  }

  i64 column_tiles(const WgmmaTile& t) const {
    return ceil_div(volume(g_.stride) * round_up(g_.out_channels, panel(t)), t.block_n);
  }

  WgmmaMainloop mainloop_of(const WgmmaTile& t) const {
    const i64 row_bytes = t.block_k * g_.element_bytes();
    const i64 channel_bytes = g_.in_channels * g_.element_bytes();
    const i64 weight_rows = k_major_weights_ ? t.block_n : t.block_n / panel(t) * t.block_k;
    WgmmaMainloop mainloop{
        .tiles = ceil_div(wide_.pixels(), t.block_m) * column_tiles(t),
        .memory_bytes = data_gradient_bytes(forward_),
        .other_microseconds = repack_microseconds_,
        .steps = wide_.taps() * ceil_div(g_.in_channels, t.block_k),
        .reduction_bytes = row_bytes,
        .loaded_bytes = (t.block_m + t.block_n) * row_bytes,
        .tma_rows = t.block_m + weight_rows,
        .im2col_pixels = wide_.maps_pixels_one_to_one() ? 0 : t.block_m,
        .empty_rows = real(weight_rows) * (k_major_weights_ ? empty_share(g_.out_channels, panel(t))
                                                            : empty_share(g_.in_channels, t.block_k)),
        .common_bytes = (column_tiles(t) > 1 ? t.block_m : t.block_n) * row_bytes,
        .channel_lanes = g_.channel_lanes(),
        .columns_are_phases = true};
    mainloop.count_slow_rows(t.block_m, row_bytes, channel_bytes);
    k_major_weights_ ? mainloop.count_slow_rows(weight_rows, row_bytes, channel_bytes)
                     : mainloop.count_slow_rows(weight_rows, 2 * panel(t), 2 * g_.out_channels);
    return mainloop;
  }

  const Geometry& forward_;
  Geometry g_;     ///< The transposed convolution.
  Geometry wide_;  ///< That of its cells, with a tile's columns as its output channels.
  const Target& target_;
  /// wgmma transposes only 16-bit weights. Any others, and those that TMA cannot read, are repacked.
  bool k_major_weights_;
  Repack repack_;
  double repack_microseconds_;
};

}  // namespace

void add_subpixel_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<SubpixelWgmma>(geometry, target));
}

}  // namespace kstamp::detail::conv
