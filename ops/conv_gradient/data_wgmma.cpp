// The host side of templates/conv_gradient/data_wgmma.cu.
#include "ops/conv/tma.hpp"
#include "ops/conv/wgmma_pipeline.hpp"
#include "ops/conv_gradient/strategies.hpp"
#include "ops/conv_gradient/tap_phases.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr double max_phases = 4096;

/// How far past a cell the output's gradient lies that a tap reads.
i64 shift_of(const Geometry& g, std::size_t axis, i64 tap) {
  const i64 distance = g.padding[axis] - tap * g.dilation[axis];
  return distance > 0 ? ceil_div(distance, g.stride[axis]) : distance / g.stride[axis];
}

/// What TMA sees: a convolution of stride 1 from the output's gradient to the cells, whose filter spans every
/// phase's shifts. Its end padding is that of the largest call.
Geometry cells_of(const Geometry& forward) {
  Geometry g = reversed(forward);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const i64 lowest = shift_of(forward, axis, forward.kernel[axis] - 1);
    g.out[axis] = ceil_div(forward.in[axis], forward.stride[axis]);
    g.kernel[axis] = shift_of(forward, axis, 0) - lowest + 1;
    g.stride[axis] = g.dilation[axis] = 1;
    g.padding[axis] = -lowest;
    g.padding_end[axis] = g.out[axis] + g.kernel[axis] - 1 - g.in[axis] + lowest;
  }
  return g;
}

/// Whether cell i reads pixel i of the output's gradient alone, in every call.
bool reads_a_matrix(const Geometry& g) {
  return g.taps() == 1 && g.padding == Triple{} && g.padding_end == Triple{} &&
         g.output.pixel_stride(true, g.dynamic) > 0;
}

class DataWgmma final : public Strategy {
 public:
  DataWgmma(const Geometry& geometry, const Target& target)
      : forward_(geometry),
        g_(reversed(geometry)),
        target_(target),
        staged_output_(g_.stride == Triple{1, 1, 1} && tma_can_store(g_)),
        repack_microseconds_(repack_microseconds(
            g_, {.input = !tma_can_address(g_.input), .weight = is_tf32() || tma_repack(g_).weight})) {}

  std::string_view name() const override { return "gemm_tma_wgmma"; }

  std::string refusal() const override {
    if (g_.in_channels == 0) return "needs at least one output channel";
    if (std::string reason = wgmma_refusal(g_, target_); !reason.empty()) return reason;
    if (real(g_.stride[0]) * real(g_.stride[1]) * real(g_.stride[2]) > max_phases)
      return text("takes strides whose product is at most {}", max_phases);
    // A smaller image may have a cell more or less beside its outputs.
    for (const i64 more : {0, -1, 1}) {
      Geometry cells = cells_of(forward_);
      for (std::size_t axis = 0; axis < 3; ++axis)
        cells.padding_end[axis] += g_.dynamic && g_.stride[axis] > 1 ? more : 0;
      if (std::string reason = tma_refusal(cells, target_); !reason.empty()) return reason;
    }
    return {};
  }

  /// Each phase of a stem would fill a sliver of its tile.
  bool recommended() const override { return g_.out_channels >= 8 || volume(g_.stride) == 1; }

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
    const bool copies_gradient = !tma_can_address(forward_.output);
    const Geometry forward =
        is_tf32() ? reversed(add_repack(recipe, with_weight_transposed(g_),
                                        {.input = copies_gradient, .weight = true}))
                  : add_repack(recipe, forward_,
                               {.weight = tma_repack(forward_).weight, .output = copies_gradient});

    jit::KernelSpec kernel{jit::Template::builtin("conv_gradient/data_wgmma.cu"), "conv_backward_data_wgmma",
                           phase_constants(forward)};
    stamp_tile(values, kernel);
    kernel.constants.push_back({"POINTWISE", reads_a_matrix(forward)});
    recipe.launches.push_back(wgmma_launch(std::move(kernel), t, mainloop_of(t)));
    recipe.launches.back().bind = binder(forward, t);
    return recipe;
  }

 private:
  bool is_tf32() const { return g_.dtype == DType::f32; }

  WgmmaMainloop mainloop_of(const WgmmaTile& t) const {
    i64 cells = g_.batch;
    for (std::size_t axis = 0; axis < 3; ++axis) cells *= ceil_div(g_.out[axis], g_.stride[axis]);
    const i64 row_bytes = t.block_k * g_.element_bytes();
    const i64 weight_rows = is_tf32() ? t.block_n : t.block_n / t.panel() * t.block_k;
    WgmmaMainloop mainloop{
        .tiles = ceil_div(cells, t.block_m) * t.channel_tiles(g_),
        .memory_bytes = data_gradient_bytes(forward_),
        .other_microseconds = repack_microseconds_,
        .steps = g_.taps() * ceil_div(g_.in_channels, t.block_k),
        .passes = volume(g_.stride),
        .reduction_bytes = row_bytes,
        .loaded_bytes = (t.block_m + t.block_n) * row_bytes,
        .tma_rows = t.block_m + weight_rows,
        .im2col_pixels = g_.taps() == 1 ? 0 : t.block_m,
        .empty_rows = real(weight_rows) * (is_tf32() ? empty_share(g_.out_channels, t.block_n)
                                                     : empty_share(g_.in_channels, t.block_k)),
        .common_bytes = (t.channel_tiles(g_) > 1 ? t.block_m : t.block_n) * row_bytes,
        .staged_output = staged_output_,
        .channel_lanes = g_.channel_lanes()};
    mainloop.count_slow_rows(is_tf32() ? mainloop.tma_rows : t.block_m, row_bytes,
                             g_.element_bytes() * g_.in_channels);
    if (!is_tf32()) mainloop.count_slow_rows(weight_rows, 2 * t.panel(), 2 * g_.out_channels);
    return mainloop;
  }

  std::function<void(const Call&, Binding&)> binder(const Geometry& forward, const WgmmaTile& t) const {
    const Box input_box = channel_rows(g_, t.block_m, t.block_k);
    const Box output_box{t.block_m / t.consumers, t.panel(), 2 * t.panel()};
    return [=, g = reversed(forward), cells = cells_of(forward), is_matrix = reads_a_matrix(forward),
            weight = is_tf32() ? weight_map(reversed(forward), channel_rows(g_, t.block_n, t.block_k))
                               : weight_map(forward, panel_box(g_, t.block_k, t.panel(), g_.out_channels)),
            stores = staged_output_, sm_count = target_.sm_count](const Call& call, Binding& binding) {
      const ConvParams params = g.params(call);
      ConvParams of_cells = params;
      for (std::size_t axis = 0; axis < 3; ++axis)
        of_cells.out[axis] = static_cast<int>(ceil_div(params.out[axis], g.stride[axis]));
      binding.set_grid(t.blocks(ceil_div(pixels_of(of_cells), t.block_m) * t.channel_tiles(g), sm_count));

      jit::TensorMapSpec input = is_matrix ? matrix_map(cells, cells.input, of_cells, input_box)
                                           : im2col_map(cells, of_cells, input_box);
      for (std::size_t i = 0; i < g.rank && !is_matrix; ++i)
        input.upper_corner[i] = input.lower_corner[i] + of_cells.out[2 - i] - params.in[2 - i];
      binding.pass_map(input, params.input);
      binding.pass_map(weight, params.weight);
      for (const Operand* staged : {g.staged_operand(), &g.output}) {
        if (stores && staged != nullptr) {
          binding.pass_map(output_map(g, *staged, params, output_box), staged->address(call));
        } else {
          binding.pass(jit::TensorMap{});
        }
      }
      binding.pass(params);
    };
  }

  const Geometry& forward_;
  Geometry g_;  ///< The transposed convolution.
  const Target& target_;
  bool staged_output_;
  double repack_microseconds_;
};

}  // namespace

void add_data_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<DataWgmma>(geometry, target));
}

}  // namespace kstamp::detail::conv
