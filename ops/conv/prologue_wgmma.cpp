// The host side of templates/conv/prologue_wgmma.cu.
#include <cmath>

#include "ops/conv/prologue.hpp"
#include "ops/conv/tma.hpp"
#include "ops/conv/wgmma_pipeline.hpp"

namespace kstamp::detail::conv {
namespace {

/// The larger, raised where the other comes close to it.
double slower_of(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

class PrologueWgmma final : public Strategy {
 public:
  PrologueWgmma(const Geometry& geometry, const Target& target)
      : g_(geometry), target_(target), staged_output_(tma_can_store(geometry)) {}

  std::string_view name() const override { return "prologue_wgmma"; }

  std::string refusal() const override {
    if (std::string reason = wgmma_refusal(g_, target_); !reason.empty()) return reason;
    if (g_.element_bytes() != 2) return "takes only f16 and bf16";
    if (g_.taps() > 1 || g_.padding != Triple{} || g_.padding_end != Triple{})
      return "takes only a filter of one tap, with no padding";
    if (!tma_can_address(g_.input))
      return "needs a channels-last input whose strides are multiples of 16 bytes";
    if (has_gate() && (g_.prologue.pixel_operands() > 1 || g_.dynamic ||
                       g_.prologue.operands().back().dtype != g_.dtype || !is_matrix(g_, gate()))) {
      return "takes in its prologue at most one tensor of an image and channel, of the input's type and with "
             "rows that start on multiples of 16 bytes, and then only fixed extents";
    }
    return tma_refusal(g_, target_);
  }

  std::string_view cost_model() const override { return wgmma_cost_model; }

  std::vector<TileAxis> axes() const override { return wgmma_axes(g_); }

  bool worth_trying(const TileValues& values) const override {
    const WgmmaTile t(values);
    // Two groups of operands for each slab, and what the prologue reads beside them.
    const i64 slabs = t.block_m / t.consumers / 64;
    return is_promising(g_, t, staged_output_) && slabs <= 2 &&
           t.spare_registers() >= 32 + 16 * slabs + 4 * std::min<i64>(table_operands(), 4);
  }

  double cost(TileValues& values, Rejection reject) const override {
    const WgmmaTile t(values);
    if (!fits_a_swizzle(g_, t, reject)) return Rejection::impossible;
    const WgmmaMainloop mainloop = mainloop_of(t);
    const double plain = fit_wgmma_tile(g_, target_, values, mainloop, reject);
    return slower_of(plain, consumer_microseconds(t, mainloop));
  }

  Recipe recipe(const TileValues& values) const override {
    const WgmmaTile t(values);
    Recipe recipe{.precision = fixed_order(g_.dtype)};
    Geometry g = add_repack(recipe, g_, tma_repack(g_));

    jit::KernelSpec kernel{jit::Template::builtin("conv/prologue_wgmma.cu"), "conv_prologue_wgmma",
                           g.constants()};
    stamp_tile(values, kernel);
    kernel.constants.push_back({"POINTWISE", is_pointwise(g)});
    kernel.constants.push_back(int_constant("IMAGES", images(t)));
    kernel.constants.push_back({"ONLY_GATE", has_only_gate()});
    recipe.launches.push_back(wgmma_launch(std::move(kernel), t, mainloop_of(t)));
    recipe.launches.back().bind = binder(std::move(g), t);
    return recipe;
  }

 private:
  bool has_gate() const { return g_.prologue.pixel_operands() > 0; }
  bool has_only_gate() const { return has_gate() && g_.prologue_is_gate; }
  const Operand& gate() const { return g_.prologue_operands.back(); }
  i64 table_operands() const { return static_cast<i64>(g_.prologue.channel_value_count()); }

  /// The rows of the gate that a tile can need.
  i64 images(const WgmmaTile& t) const {
    const i64 pixels = std::max<i64>(volume(g_.out), 1);
    return !has_gate() ? 0 : pixels % t.block_m == 0 ? 1 : ceil_div(t.block_m - 1, pixels) + 1;
  }

  WgmmaMainloop mainloop_of(const WgmmaTile& t) const {
    const i64 row_bytes = t.block_k * 2;
    const i64 rows = t.block_m + t.block_n + images(t);
    WgmmaMainloop mainloop{
        .tiles = ceil_div(g_.pixels(), t.block_m) * t.channel_tiles(g_),
        .memory_bytes = g_.least_bytes(),
        .other_microseconds = repack_microseconds(g_, tma_repack(g_)),
        .steps = ceil_div(g_.in_channels, t.block_k),
        .reduction_bytes = row_bytes,
        .loaded_bytes = rows * row_bytes,
        .tma_rows = rows,
        .im2col_pixels = is_pointwise(g_) ? 0 : t.block_m,
        .empty_rows = real(t.block_n * row_bytes) / 128 * empty_share(g_.out_channels, t.block_n),
        .common_bytes = (t.channel_tiles(g_) > 1 ? t.block_m : t.block_n) * row_bytes,
        .staged_output = staged_output_,
        .channel_lanes = g_.channel_lanes(),
        .product_share = std::min(1.0, real(round_up(g_.in_channels * 2, 32)) / real(row_bytes)),
        .extra_bytes = round_up(table_operands() * round_up(g_.in_channels, t.block_k) * 4, 1024)};
    mainloop.count_slow_rows(rows, row_bytes, g_.in_channels * 2);
    return mainloop;
  }

  /// What the consumers of the busiest SM take. A warpgroup hardly overlaps its prologue with its own
  /// products, and others share the bandwidth of shared memory with both. The constants are fitted to an
  /// H200.
  double consumer_microseconds(const WgmmaTile& t, const WgmmaMainloop& mainloop) const {
    constexpr double start_microseconds = 0.6;
    constexpr double cycles_per_microsecond = 1700;
    constexpr double step_latency_cycles = 260;
    const double per_input = has_only_gate() ? 1.5
                                             : 2.5 + real(g_.prologue.node_count()) + (has_gate() ? 1 : 0) +
                                                   6 * g_.prologue.transcendental_cost();
    const double slabs = real(t.block_m) / 64;
    const double instructions = slabs * real(t.block_k) / 2 * per_input;
    const double products = slabs * real(t.block_k * t.block_n) / 32;
    const i64 tiles = ceil_div(mainloop.tiles * t.split_k, t.usable_sms(target_.sm_count));
    const double one_warpgroup =
        step_latency_cycles + (1.3 * instructions + 0.86 * products) / real(t.consumers);
    const double step = slower_of(one_warpgroup / real(std::clamp<i64>(tiles, 1, t.blocks_per_sm)),
                                  1.6 * instructions + products);
    return start_microseconds +
           real(tiles * ceil_div(mainloop.steps, t.split_k)) * step / cycles_per_microsecond;
  }

  std::function<void(const Call&, Binding&)> binder(Geometry geometry, const WgmmaTile& t) const {
    const Box input_box = channel_rows(geometry, t.block_m, t.block_k);
    const Box gate_box = channel_rows(geometry, images(t), t.block_k);
    const Box output_box{t.block_m / t.consumers, t.panel(), 2 * t.panel()};
    const jit::TensorMapSpec weight = weight_map(geometry, channel_rows(geometry, t.block_n, t.block_k));
    const bool stores = staged_output_;
    const i64 sm_count = target_.sm_count;
    return [=, copy = prologue_as_copy(g_), g = std::move(geometry)](const Call& call, Binding& binding) {
      const ConvParams params = g.params(call);
      binding.set_grid(t.blocks(ceil_div(pixels_of(params), t.block_m) * t.channel_tiles(g), sm_count));
      binding.pass_map(input_map(g, params, input_box), params.input);
      binding.pass_map(weight, params.weight);
      for (const Operand* staged : {g.staged_operand(), &g.output}) {
        stores&& staged != nullptr
            ? binding.pass_map(output_map(g, *staged, params, output_box), staged->address(call))
            : binding.pass(jit::TensorMap{});
      }
      if (gate_box.rows > 0) {
        jit::TensorMapSpec gates = matrix_map(g, copy.operands.back(), params, gate_box);
        gates.extent[1] = static_cast<std::uint64_t>(params.batch);
        binding.pass_map(gates, copy.operands.back().address(call));
      } else {
        binding.pass(jit::TensorMap{});
      }
      binding.pass(params);
      binding.pass(copy.params(call));
    };
  }

  const Geometry& g_;
  const Target& target_;
  bool staged_output_;
};

}  // namespace

void add_prologue_wgmma(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<PrologueWgmma>(geometry, target));
}

}  // namespace kstamp::detail::conv
