// The host side of templates/conv/depthwise_large.cu.
#include <algorithm>
#include <cmath>

#include "ops/conv/strategies.hpp"

namespace kstamp::detail::conv {
namespace {

class DepthwiseLarge final : public Strategy {
 public:
  DepthwiseLarge(const Geometry& geometry, const Target& target) : g_(geometry), target_(target) {}

  std::string_view name() const override { return "depthwise_large"; }
  bool recommended() const override { return g_.groups > 1 && g_.input.stride[channel_axis] == 1; }
  Rounding rounding() const override { return Rounding::power_of_two; }

  std::string refusal() const override {
    if (g_.group_in() != 1) return text("needs one input channel a group, but a group has {}", g_.group_in());
    if (g_.taps() > target_.shared_per_block || shared_bytes() > target_.shared_per_block)
      return text("keeps 32 filters in shared memory, which {} taps do not fit", g_.taps());
    return {};
  }

  std::vector<TileAxis> axes() const override {
    return {{"THREAD_OW", {1, 2, 4, 7, 8, 14, 16}}, {"WARPS", {4, 8, 16}}, {"TURNS", {1, 2, 4}}};
  }

  double cost(TileValues& tile, Rejection reject) const override {
    const i64 columns = tile[thread_ow_axis];
    if (tile[warps_axis] > 16) return reject("WARPS must be at most 16");
    if (columns > 16 || span(columns) > 512 || registers(columns) > 128)
      return reject("THREAD_OW must be at most 16, and the inputs under it must fit a thread's registers");
    if (real(runs(columns, g_.batch, g_.out)) * real(ceil_div(g_.out_channels, 32)) > real(max_int32))
      return reject("the problem has too many runs of THREAD_OW columns");
    return microseconds(tile);
  }

  Recipe recipe(const TileValues& tile) const override {
    jit::KernelSpec kernel{jit::Template::builtin("conv/depthwise_large.cu"), "conv_depthwise_large",
                           g_.constants()};
    stamp_tile(tile, kernel);
    const jit::LaunchShape shape{.block = {static_cast<std::uint32_t>(32 * tile[warps_axis])},
                                 .shared_bytes = static_cast<std::uint32_t>(shared_bytes()),
                                 .overlap_prior = true};
    const auto bind = [&g = g_, tile](const Call& call, Binding& binding) {
      const ConvParams params = g.params(call);
      binding.set_grid(blocks(tile, g, params.batch, {params.out[0], params.out[1], params.out[2]}));
      binding.pass(params);
    };
    return {.launches = {{std::move(kernel), shape, bind}}, .precision = fixed_order(g_.dtype)};
  }

 private:
  enum Axis : std::size_t { thread_ow_axis, warps_axis, turns_axis };

  static i64 runs(i64 columns, i64 batch, const Triple& out) {
    return batch * out[0] * out[1] * ceil_div(out[2], columns);
  }
  static i64 blocks(const TileValues& tile, const Geometry& g, i64 batch, const Triple& out) {
    return ceil_div(runs(tile[thread_ow_axis], batch, out), i64{tile[warps_axis]} * tile[turns_axis]) *
           ceil_div(g.out_channels, 32);
  }

  i64 shared_bytes() const {
    return g_.taps() * (32 * g_.element_bytes() + std::max<i64>(g_.element_bytes(), 4));
  }
  i64 span(i64 columns) const {
    return (columns - 1) * g_.stride[2] + (g_.kernel[2] - 1) * g_.dilation[2] + 1;
  }
  i64 loads(i64 columns) const { return std::min(span(columns), columns * g_.kernel[2]); }
  i64 registers(i64 columns) const {
    return (loads(columns) + columns + g_.channel_values()) * (g_.dtype == DType::f64 ? 2 : 1) + 36;
  }

  /// The busiest SM's instructions, and the waits for each filter row that its warps cannot hide.
  double microseconds(const TileValues& tile) const {
    constexpr double cycles_per_microsecond = 1700;
    constexpr double load_latency = 500;
    const i64 columns = tile[thread_ow_axis];
    const double warps = tile[warps_axis];
    const double rows = real(tile[turns_axis] * g_.kernel[0] * g_.kernel[1]);
    const double instructions = rows * real(g_.kernel[2] * (columns + 2) + 4 * loads(columns) + 20) +
                                real(tile[turns_axis] * (40 + columns * (8 + g_.epilogue_nodes()))) +
                                real(g_.taps()) * 16 / warps;
    const double on_one_sm = std::ceil(real(blocks(tile, g_, g_.batch, g_.out)) / target_.sm_count);
    const double resident = std::max(1.0, std::min(std::floor(2048 / (real(registers(columns)) * warps)),
                                                   real(target_.shared_per_sm / (shared_bytes() + 1024))));
    const double issue = on_one_sm * warps * instructions / 4;
    const double chain = std::ceil(on_one_sm / resident) * (instructions + (rows + 2) * load_latency);
    return 2 + std::hypot(issue, chain) / cycles_per_microsecond;
  }

  const Geometry& g_;
  const Target& target_;
};

}  // namespace

void add_depthwise_large(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<DepthwiseLarge>(geometry, target));
}

}  // namespace kstamp::detail::conv
