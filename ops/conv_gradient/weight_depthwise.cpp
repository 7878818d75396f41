// The host side of templates/conv_gradient/weight_depthwise.cu.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "ops/conv/strip.hpp"
#include "ops/conv_gradient/strategies.hpp"
#include "ops/conv_gradient/weight_gemm_tile.hpp"
#include "ops/conv_gradient/weight_split.hpp"

namespace kstamp::detail::conv {
namespace {

// Together these keep a patch's overhang within the margin that coordinates have below 2^31.
constexpr i64 longest_patch = 16;
constexpr i64 most_leap = 2048;

constexpr i64 most_columns = 63;
constexpr i64 most_filters = 64;  // Of a group.

/// As `Cover::count` of the template.
i64 patches_along(i64 extent, i64 phases, i64 length) {
  return std::min(phases, extent) * ceil_div(extent, phases * length);
}

class WeightDepthwise final : public SplitStrategy {
 public:
  WeightDepthwise(const Geometry& geometry, const Target& target)
      : SplitStrategy(geometry, target),
        rows_(geometry, 1),
        columns_(geometry, 2),
        along_(has_pixels_inside(geometry.input)) {}

  std::string_view name() const override { return "depthwise"; }

  std::string refusal() const override {
    if (g_.group_in() * g_.group_out() > most_filters) {
      return text("needs a group's input times output channels to be at most {}, but they are {} and {}",
                  most_filters, g_.group_in(), g_.group_out());
    }
    if (g_.kernel[2] * words() > most_columns)
      return text("keeps a row of the filter in registers, which {} taps do not fit", g_.kernel[2]);
    for (const std::size_t axis : {1U, 2U}) {
      if (g_.stride[axis] * g_.dilation[axis] > most_leap) {
        return text("needs stride times dilation to be at most {}, but they are {} and {}", most_leap,
                    g_.stride[axis], g_.dilation[axis]);
      }
    }
    // The kernel counts both in 32 bits. An axis has fewer than twice as many patches as outputs.
    if (g_.pixels() > max_int32 / 4 || filters() > max_int32) {
      return text("counts at most {} output pixels and {} pairs of channels, but the problem has {} and {}",
                  max_int32 / 4, max_int32, g_.pixels(), filters());
    }
    return {};
  }

  /// Each pair of channels reads its own operands, so with more of them a GEMM wins.
  bool recommended() const override {
    return g_.group_in() * g_.group_out() <= (tensor_core_refusal(g_, target_).empty() ? 4 : 16);
  }

  std::vector<TileAxis> axes() const override {
    std::vector<int> channels;
    for (const int count : {8, 4, 2, 1}) {
      if (channels.size() < 3 && widest() % count == 0 && (count == 1 || count * g_.kernel[2] <= 32))
        channels.push_back(count);
    }
    std::vector<int> filter_rows{1};
    if (g_.kernel[1] > 1 && g_.kernel[1] * g_.kernel[2] <= 128)
      filter_rows = {static_cast<int>(g_.kernel[1]), 1};
    return {{"PARTS", {0, 1}},
            {"SM_BLOCKS", {1, 2, 3, 4, 8, 16}},
            {"THREAD_N", channels},
            {"THREAD_OH", g_.rank == 1 ? std::vector{1} : std::vector{1, 2, 4, 7, 8}},
            {"THREAD_OW", along_ ? std::vector{1, 2, 4} : std::vector{1, 2, 4, 7, 8}},
            {"THREAD_KH", filter_rows},
            {"WARPS", {4}},
            {"BLOCK_N", {0}}};
  }

  /// Leaves out patches that overhang much or have too few loads to hide their latency, and split filters
  /// where whole ones fit.
  bool worth_trying(const TileValues& tile) const override {
    const auto suits = [&](std::size_t axis, i64 length) {
      if (g_.dynamic) return length != 7;
      return length == 7 ? g_.out[axis] % 7 == 0 : round_up(g_.out[axis], length) * 3 <= g_.out[axis] * 4;
    };
    const i64 outputs = i64{tile[thread_oh_axis]} * tile[thread_ow_axis];
    // With one filter row, ptxas starts the loads of all lines at once, and spills if they are too many.
    if (tile[thread_kh_axis] == 1 && lines(tile) * window(tile) > 144) return false;
    return suits(1, tile[thread_oh_axis]) && suits(2, tile[thread_ow_axis]) && outputs <= 32 &&
           (outputs >= 4 || volume(g_.out) < 16 || g_.kernel[2] > 16) &&
           (tile[thread_kh_axis] == g_.kernel[1] || g_.kernel[1] * g_.kernel[2] * words() > 100) &&
           SplitStrategy::worth_trying(tile);
  }

  double cost(TileValues& tile, Rejection reject) const override {
    const i64 channels = tile[thread_n_axis];
    if (widest() % channels != 0) {
      return reject("THREAD_N must divide {}, the channels that the groups and alignment allow in one access",
                    widest());
    }
    const i64 lanes = block_n(tile) / channels;
    if (block_n(tile) % channels != 0 || 32 % lanes != 0)
      return reject("BLOCK_N must be THREAD_N times 1, 2, 4, 8, 16 or 32");
    if (tile[thread_oh_axis] > longest_patch || tile[thread_ow_axis] > longest_patch)
      return reject("THREAD_OH and THREAD_OW must be at most {}", longest_patch);
    if (g_.kernel[1] % tile[thread_kh_axis] != 0)
      return reject("THREAD_KH must divide the filter's {} rows", g_.kernel[1]);
    if (tile[warps_axis] > 8) return reject("WARPS must be at most 8");
    tile[block_n_axis] = static_cast<int>(block_n(tile));
    const SplitGrid grid = grid_of(tile);
    if (settle(tile, grid, reject) == Rejection::impossible) return Rejection::impossible;

    const i64 size = g_.element_bytes();
    const i64 outputs = i64{tile[thread_oh_axis]} * tile[thread_ow_axis];
    const i64 loads = outputs + lines(tile) * window(tile);
    const bool is_ragged = g_.dynamic || g_.out[1] % (rows_.phases * tile[thread_oh_axis]) != 0 ||
                           g_.out[2] % (columns_.phases * tile[thread_ow_axis]) != 0;
    const double products = real(outputs * own_taps(tile) * channels * words()) * (is_ragged ? 1.15 : 1);
    const double instructions = 60 + products + real(loads * (3 + (size == 2 ? channels : 0)));
    // A load takes L1 a cycle for each line that the warp touches.
    const i64 spread = along_ ? 32 * size * tile[thread_ow_axis] * g_.stride[2] : 32 * size * channels;
    const double touched =
        real(std::max(ceil_div(spread, 128), along_ ? 1 : 32 / lanes)) + (along_ ? 1 : 0.5);
    const double issue = instructions / 4;
    const double pipe = real(loads) * touched;
    const double busy = real(tile[warps_axis]) * (std::max(issue, pipe) + 0.25 * std::min(issue, pipe));
    // About three lines of the window are in flight at once.
    const double latency = instructions + 700 * real(ceil_div(lines(tile), 3));
    const double ending = real(tile[warps_axis] * own_taps(tile) * channels) *
                          (3 + real(std::countr_zero<std::uint64_t>(32 / lanes)));
    const i64 units = rounds(tile)(std::max<i64>(g_.batch, 1) * g_.out[0], g_.out[1], g_.out[2]);
    // As measured: a thread's wider share leaves fewer warps to hide each other's loads.
    const double widening = along_ ? std::pow(tile[thread_ow_axis], 0.15) : std::pow(channels, 0.2);
    return launch_microseconds +
           (microseconds(tile, grid, units, busy, latency, ending) - launch_microseconds) * widening;
  }

  Recipe recipe(const TileValues& tile) const override {
    Recipe recipe{.precision = fixed_order(g_.dtype)};
    add_launches(recipe, g_, tile, grid_of(tile),
                 {jit::Template::builtin("conv_gradient/weight_depthwise.cu"), "conv_weight_depthwise", {}},
                 [rounds = rounds(tile)](const ConvParams& p) {
                   return rounds(p.batch * p.out[0], p.out[1], p.out[2]);
                 });
    return recipe;
  }

 private:
  enum OwnAxis : std::size_t {
    thread_n_axis = first_own_axis,
    thread_oh_axis,
    thread_ow_axis,
    thread_kh_axis,
    warps_axis,
    block_n_axis
  };

  /// Counts the rounds of any call, in each of which a block takes `seats` patches.
  struct Rounds {
    i64 row_phases, column_phases, patch_height, patch_width, seats;

    i64 operator()(i64 planes, i64 height, i64 width) const {
      return ceil_div(planes * patches_along(height, row_phases, patch_height) *
                          patches_along(width, column_phases, patch_width),
                      seats);
    }
  };

  i64 words() const { return g_.dtype == DType::f64 ? 2 : 1; }
  i64 filters() const { return g_.out_channels * g_.group_in(); }
  i64 own_taps(const TileValues& tile) const { return tile[thread_kh_axis] * g_.kernel[2]; }
  i64 window(const TileValues& tile) const { return columns_.inputs(tile[thread_ow_axis]); }
  i64 lines(const TileValues& tile) const {
    return (tile[thread_oh_axis] - 1) * std::min<i64>(rows_.step, tile[thread_kh_axis]) +
           tile[thread_kh_axis];
  }

  /// The most filters whose operands are one access.
  i64 widest() const {
    if (g_.group_in() != 1 || g_.group_out() != 1) return 1;
    return std::gcd(std::gcd(g_.input.vector_width(), g_.output.vector_width()), filters());
  }

  /// Unless it is pinned: a warp's lanes along the pixels of one channel, or else over as many channels as
  /// leave few lanes idle.
  i64 block_n(const TileValues& tile) const {
    if (tile[block_n_axis] != 0) return tile[block_n_axis];
    const i64 vectors = ceil_div(filters(), tile[thread_n_axis]);
    const i64 line = std::max<i64>(128 / (tile[thread_n_axis] * g_.element_bytes()), 1);
    i64 lanes = along_ ? 1 : std::min<i64>(2 * line, 32);
    while (lanes > 1 && round_up(vectors, lanes) * 8 > vectors * (2 * lanes > line ? 9 : 12)) lanes /= 2;
    return lanes * tile[thread_n_axis];
  }

  i64 tiles(const TileValues& tile) const override {
    return ceil_div(filters(), block_n(tile)) * ceil_div(g_.taps(), own_taps(tile));
  }

  Rounds rounds(const TileValues& tile) const {
    return {rows_.phases, columns_.phases, tile[thread_oh_axis], tile[thread_ow_axis],
            i64{32} * tile[warps_axis] * tile[thread_n_axis] / block_n(tile)};
  }

  SplitGrid grid_of(const TileValues& tile) const {
    const i64 values = own_taps(tile) + i64{tile[thread_oh_axis]} * tile[thread_ow_axis] + 2 * window(tile);
    // With many taps, ptxas spills or waits for each load unless it has room to spare.
    const i64 spare = own_taps(tile) > 25 ? own_taps(tile) / 2 : 0;
    return {
        tiles(tile), i64{32} * tile[warps_axis],
        values * tile[thread_n_axis] * words() + spare + lines(tile) + window(tile) + (g_.dynamic ? 64 : 40),
        tile[warps_axis] * own_taps(tile) * block_n(tile) * 4 * words()};
  }

  Lattice rows_, columns_;
  bool along_;
};

}  // namespace

void add_weight_depthwise(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<WeightDepthwise>(geometry, target));
}

}  // namespace kstamp::detail::conv
