// The host side of templates/conv_gradient/data_direct.cu.
#include <algorithm>
#include <cmath>

#include "ops/conv_gradient/lowering.hpp"
#include "ops/conv_gradient/strategies.hpp"
#include "ops/conv_gradient/tap_phases.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 load_bytes = 16;
constexpr i64 most_thread_rows = 16;
constexpr i64 most_row_taps = 7;
constexpr i64 most_staged_bytes = 32 << 10;
constexpr i64 max_registers = 255;

struct GatherTile {
  explicit GatherTile(const TileValues& v)
      : block_n(v[0]), thread_n(v[1]), thread_oh(v[2]), warps(v[3]), turns(v[4]) {}

  i64 lanes() const { return block_n / thread_n; }
  /// The columns that a block works on at a time.
  i64 columns() const { return 32 * warps / lanes(); }
  i64 threads() const { return lanes() * columns(); }

  i64 block_n, thread_n, thread_oh, warps, turns;
};

/// The columns of `thread_oh` rows of one phase that cover an image.
i64 columns_of_image(const Triple& in, i64 stride, i64 thread_oh) {
  return in[0] * std::min(stride, in[1]) * ceil_div(in[1], stride * thread_oh) * in[2];
}

class DataDirect final : public Strategy {
 public:
  DataDirect(const Geometry& geometry, const Target& target)
      : g_(geometry), target_(target), depth_(geometry, 0), rows_(geometry, 1), columns_(geometry, 2) {}

  std::string_view name() const override { return "direct"; }
  std::string refusal() const override { return {}; }

  std::vector<TileAxis> axes() const override {
    const bool has_planes = nearest_layout(g_.input) == Layout::channels_first;
    const i64 channels = std::max<i64>(g_.in_channels, 1);
    // In planes, a thread gains from more channels only where they share what it loads.
    const auto widest = static_cast<int>(has_planes ? lowest_bit(4 | g_.group_in())
                                                    : lowest_bit(load_bytes / g_.element_bytes() | channels));
    std::vector<int> thread_n{widest};
    std::vector<int> block_n{widest};
    if (!has_planes) {
      if (widest > 2) thread_n.push_back(widest / 2);
      const auto even_share = [&](i64 most_lanes) {
        const i64 vectors = channels / widest;
        const i64 share = ceil_div(vectors, ceil_div(vectors, most_lanes));
        return static_cast<int>(widest * std::min(round_up(share, 2), vectors));
      };
      block_n = {even_share(8)};
      if (even_share(32) != block_n[0]) block_n.push_back(even_share(32));
    }

    const i64 rows = std::max<i64>(ceil_div(g_.in[1], g_.stride[1]), 1);
    const auto least_padding = [&](std::initializer_list<int> lengths) {
      return std::min(lengths, [&](int a, int b) { return round_up(rows, a) < round_up(rows, b); });
    };
    std::vector<int> thread_oh{rows == 1 ? 1 : 2};
    if (rows > 2) thread_oh.push_back(least_padding({4, 3}));
    if (rows > 4) thread_oh.push_back(least_padding({8, 7, 6, 5}));
    if (rows > 8 && widest == 1) thread_oh.push_back(least_padding({16, 14, 12, 10}));
    return {{"BLOCK_N", block_n},
            {"THREAD_N", thread_n},
            {"THREAD_OH", thread_oh},
            {"WARPS", {4, 8}},
            {"TURNS", {1, 4}}};
  }

  bool worth_trying(const TileValues& values) const override { return registers(GatherTile(values)) <= 128; }

  double cost(TileValues& values, Rejection reject) const override {
    const GatherTile t(values);
    if (!is_power_of_two(t.thread_n) || t.thread_n > 8 || g_.in_channels % t.thread_n != 0 ||
        t.block_n % t.thread_n != 0) {
      return reject("THREAD_N must be 1, 2, 4 or 8, and divide BLOCK_N and the {} input channels",
                    g_.in_channels);
    }
    if (t.thread_oh > most_thread_rows) return reject("THREAD_OH must be at most {}", most_thread_rows);
    if (t.warps > 8) return reject("WARPS must be at most 8");
    if (t.columns() == 0) return reject("BLOCK_N needs more threads than WARPS gives");
    if (registers(t) > max_registers) return reject("THREAD_N x THREAD_OH does not fit a thread's registers");
    return microseconds(t);
  }

  Recipe recipe(const TileValues& values) const override {
    const GatherTile t(values);
    jit::KernelSpec kernel{jit::Template::builtin("conv_gradient/data_direct.cu"), "conv_data_direct",
                           phase_constants(g_)};
    stamp_tile(values, kernel);
    kernel.constants.push_back(int_constant("ROW_TAPS", row_taps()));
    kernel.constants.push_back({"STAGED", staged_bytes(t) > 0});
    const jit::LaunchShape shape{.block = {static_cast<std::uint32_t>(t.threads())},
                                 .shared_bytes = static_cast<std::uint32_t>(staged_bytes(t)),
                                 .overlap_prior = true};
    const auto bind = [back = reversed(g_), t, channel_tiles = ceil_div(g_.in_channels, t.block_n)](
                          const Call& call, Binding& binding) {
      const ConvParams p = back.params(call);
      const i64 columns =
          p.batch * columns_of_image({p.out[0], p.out[1], p.out[2]}, back.stride[1], t.thread_oh);
      binding.set_grid(channel_tiles *
                       std::min(ceil_div(columns, t.columns() * t.turns), max_int32 / channel_tiles));
      binding.pass(p);
    };
    return {.launches = {{std::move(kernel), shape, bind}}, .precision = fixed_order(g_.dtype)};
  }

 private:
  /// The taps down a column that share one window of loads.
  i64 row_taps() const {
    return rows_.reader_step > 1 ? 1 : ceil_div(rows_.most_taps, ceil_div(rows_.most_taps, most_row_taps));
  }
  i64 window(const GatherTile& t) const { return t.thread_oh + row_taps() - 1; }
  /// The channels of `grad_output` that a thread's channels need at a time, and the loads for them.
  i64 sources(const GatherTile& t) const { return g_.group_in() % t.thread_n == 0 ? 1 : t.thread_n; }
  i64 loads(const GatherTile& t) const {
    const bool is_depthwise = g_.group_in() == 1 && g_.group_out() == 1;
    return is_depthwise ? ceil_div(t.thread_n, g_.output.vector_width()) : sources(t);
  }

  i64 registers(const GatherTile& t) const {
    const i64 values = (t.thread_oh + 2) * t.thread_n + window(t) * sources(t);
    return values * (g_.dtype == DType::f64 ? 2 : 1) + 32;
  }

  /// Lanes that differ in their channels would read the filter far apart, so it goes to shared memory.
  i64 staged_bytes(const GatherTile& t) const {
    const double bytes = real(t.block_n * g_.element_bytes()) * real(g_.taps()) * real(g_.group_out());
    return t.block_n > 1 && bytes <= most_staged_bytes ? static_cast<i64>(bytes) : 0;
  }

  double microseconds(const GatherTile& t) const {
    constexpr double bytes_per_sm = 20e3;  // Each of these in a microsecond.
    constexpr double instructions_per_sm = 128 * 1500;
    constexpr double round_trips = 1.5;
    const i64 widens = g_.element_bytes() == 2 ? 1 : 0;
    const i64 staged = staged_bytes(t) / g_.element_bytes();
    const double windows =
        real(depth_.most_taps * columns_.most_taps * ceil_div(rows_.most_taps, row_taps())) *
        real(g_.group_out());
    const i64 per_tap = t.thread_n * (t.thread_oh + widens) + (staged > 0 ? 2 : 4 * t.thread_n);
    const i64 per_window = window(t) * (2 + 2 * loads(t) + widens * sources(t)) + row_taps() * per_tap + 12;
    const i64 stores = ceil_div(t.thread_n, g_.input.vector_width());
    const double per_column = windows * real(per_window) + real(t.thread_oh * (3 * stores + t.thread_n) + 80);
    const double per_block = real(32 * t.warps) * (real(t.turns) * per_column + 30) + real(20 * staged);

    const i64 columns = g_.batch * columns_of_image(g_.in, g_.stride[1], t.thread_oh);
    const double blocks =
        real(ceil_div(g_.in_channels, t.block_n)) * real(ceil_div(columns, t.columns() * t.turns));
    const double per_sm = std::ceil(blocks / target_.sm_count);
    const i64 resident = std::clamp<i64>(2048 / (registers(t) * t.warps), 1, 64 / t.warps);
    const double waits = (staged > 0 ? 1 : 0) + real(t.turns) * (1 + windows / 4);
    const double bytes = real(g_.batch * volume(g_.in) * g_.in_channels + g_.pixels() * g_.out_channels) *
                         real(g_.element_bytes());
    // The three overlap, but never fully.
    return std::hypot(bytes / bytes_per_sm / target_.sm_count, per_sm * per_block / instructions_per_sm,
                      std::max(per_sm / real(resident), 1.0) * waits / round_trips);
  }

  const Geometry& g_;
  const Target& target_;
  TapPhases depth_, rows_, columns_;
};

}  // namespace

void add_data_direct(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<DataDirect>(geometry, target));
}

}  // namespace kstamp::detail::conv
