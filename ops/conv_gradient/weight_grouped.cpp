// The host side of templates/conv_gradient/weight_grouped.cu.
#include <algorithm>
#include <numeric>

#include "ops/conv/repack.hpp"
#include "ops/conv/strip.hpp"
#include "ops/conv_gradient/strategies.hpp"
#include "ops/conv_gradient/weight_split.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 unit = 16;  // The channels of one product, in and out.
constexpr i64 most_taps = 9;
constexpr i64 most_warps = 16;
// Together these keep a patch's overhang within the margin that coordinates have below 2^31.
constexpr i64 longest_tile = 256;
constexpr i64 most_spacing = 64;

std::vector<int> distinct(const std::vector<i64>& values) {
  std::vector<int> kept;
  for (const i64 value : values) {
    if (std::ranges::find(kept, value) == kept.end()) kept.push_back(static_cast<int>(value));
  }
  return kept;
}

/// How the kernel finds the groups in its operands.
struct Grouping {
  explicit Grouping(const Geometry& g) : in_pitch(g.group_in()), out_pitch(g.group_out()) {
    const i64 vector = 16 / g.element_bytes();
    repack.pad_groups = in_pitch != out_pitch || in_pitch == 0 || unit % in_pitch != 0;
    if (repack.pad_groups) {
      in_pitch = round_up(in_pitch, vector);
      out_pitch = round_up(out_pitch, vector);
    }
    const auto needs_copy = [&](const Operand& operand, i64 pitch) {
      return operand.vector_width() < vector ||
             operand.extent[channel_axis] != round_up(g.groups * pitch, vector);
    };
    repack.input = needs_copy(g.input, in_pitch);
    repack.output = needs_copy(g.output, out_pitch);
    if (in_pitch == out_pitch && in_pitch > 0 && unit % in_pitch == 0) span_groups = unit / in_pitch;
  }

  i64 in_pitch, out_pitch;
  i64 span_groups = 1;
  Repack repack;
};

/// One tile, and its layout in shared memory.
struct GroupedTile {
  enum Axis : std::size_t { block_groups_axis = SplitStrategy::first_own_axis, stages_axis = 9 };

  GroupedTile(const Geometry& geometry, const Grouping& groups, const TileValues& v)
      : g(geometry),
        grouping(groups),
        block_groups(v[block_groups_axis]),
        block_m(v[3]),
        block_n(v[4]),
        warp_m(v[5]),
        warps_k(v[6]),
        block_oh(v[7]),
        block_ow(v[8]) {}

  i64 spans() const { return block_groups / grouping.span_groups; }
  i64 warps() const { return spans() * (block_m / warp_m) * (block_n / unit) * warps_k; }
  i64 registers() const { return g.taps() * warp_m / 2 + warp_m / 2 + (g.dynamic ? 56 : 44); }

  i64 slice() const { return 32 / g.element_bytes(); }
  i64 slices() const { return ceil_div(block_oh * block_ow, slice()); }
  i64 patch(std::size_t axis) const {
    return ((axis == 1 ? block_oh : block_ow) - 1) * g.stride[axis] +
           (g.kernel[axis] - 1) * g.dilation[axis] + 1;
  }

  i64 input_channels() const { return loaded(block_n, grouping.in_pitch); }
  i64 gradient_channels() const { return loaded(block_m, grouping.out_pitch); }
  i64 input_bytes() const { return pixel_bytes(block_n, grouping.in_pitch); }
  i64 gradient_bytes() const { return pixel_bytes(block_m, grouping.out_pitch); }

  /// Padded, where that can be done, so that a row of outputs goes on in the banks where the last one ended.
  i64 line_bytes() const {
    const i64 least = round_up(patch(2), g.stride[2]) * input_bytes();
    for (i64 bytes = least; bytes < least + 128; bytes += 16) {
      if ((bytes * g.stride[1] - block_ow * input_bytes()) % 128 == 0) return bytes;
    }
    return least;
  }
  i64 stage_bytes() const { return slices() * slice() * gradient_bytes() + patch(1) * line_bytes(); }
  i64 sum_bytes() const { return 4 * warps_k * spans() * block_m * g.taps() * (block_n + 4); }
  i64 shared_bytes(i64 stages) const {
    return std::max(stages * stage_bytes() + unit * g.element_bytes(), sum_bytes());
  }

  const Geometry& g;
  const Grouping& grouping;
  i64 block_groups, block_m, block_n, warp_m, warps_k, block_oh, block_ow;

 private:
  i64 loaded(i64 block, i64 pitch) const {
    return spans() > 1 ? block_groups * pitch : std::min(block, block_groups * pitch);
  }
  /// An odd number of what a warp reads from one pixel at once spreads its pixels over all banks.
  i64 pixel_bytes(i64 block, i64 pitch) const {
    const i64 channels = (block_groups - grouping.span_groups) * pitch + block;
    return (ceil_div(channels, 8) | 1) * 8 * g.element_bytes();
  }
};

class WeightGrouped final : public SplitStrategy {
 public:
  WeightGrouped(const Geometry& geometry, const Target& target)
      : SplitStrategy(geometry, target), grouping_(geometry) {}

  std::string_view name() const override { return "grouped_mma"; }

  std::string refusal() const override {
    if (target_.compute_capability < 80)
      return text("needs sm_80 or later for cp.async, but the target is {}", target_.architecture());
    if (std::string reason = tensor_core_refusal(g_, target_); !reason.empty()) return reason;
    if (g_.groups == 1) return "needs several groups";
    if (g_.rank == 3 || g_.taps() > most_taps)
      return text("keeps every tap in registers, so it takes at most {} of them, in 1-D or 2-D", most_taps);
    if (std::max(std::ranges::max(g_.stride), std::ranges::max(g_.dilation)) > most_spacing)
      return text("takes a stride and a dilation of at most {}", most_spacing);
    if (volume(g_.in) == 0 || g_.out_channels == 0) return "cannot load an empty operand";
    if (std::max(g_.pixels(), g_.groups * std::max(grouping_.in_pitch, grouping_.out_pitch)) > max_int32 / 2)
      return text("counts at most {} output pixels, and as many channels", max_int32 / 2);
    return {};
  }

  /// With one tap there is nothing to read twice. gemm_mma starts sooner, and reads any layout of TF32 in
  /// place.
  bool recommended() const override {
    constexpr double least_operations = 6e7;
    const bool copies = grouping_.repack.input || grouping_.repack.output;
    return g_.taps() > 1 && g_.operations() >= least_operations && !(copies && g_.dtype == DType::f32);
  }

  std::vector<TileAxis> axes() const override {
    const i64 span = grouping_.span_groups;
    const auto blocks = [&](i64 pitch) {
      const i64 units = ceil_div(span * pitch, unit);
      return distinct(
          {unit * even_part(units, 4), unit * even_part(units, 2), unit * std::min<i64>(units, 4)});
    };
    std::vector<i64> groups;
    for (const i64 spans : {1, 2, 4, 8}) groups.push_back(span * std::min(spans, ceil_div(g_.groups, span)));

    const i64 height = g_.rank == 1 ? 1 : g_.dynamic ? 16 : g_.out[1];
    const i64 width = !g_.dynamic ? g_.out[2] : g_.rank == 1 ? 128 : 16;
    const std::vector<int> widths =
        distinct({even_part(width, height == 1 ? 128 : 32), even_part(width, height == 1 ? 64 : 16)});
    std::vector<i64> heights;
    for (const i64 pixels : {256, 128, 64}) {
      for (const i64 columns : widths) heights.push_back(even_part(height, ceil_div(pixels, columns)));
    }
    return {{"PARTS", {0, 1}},
            {"SM_BLOCKS", {1, 2, 4, 8}},
            {"BLOCK_GROUPS", distinct(groups)},
            {"BLOCK_M", blocks(grouping_.out_pitch)},
            {"BLOCK_N", blocks(grouping_.in_pitch)},
            {"WARP_M", {32, 16}},
            {"WARPS_K", {1, 2, 4, 8}},
            {"BLOCK_OH", distinct(heights)},
            {"BLOCK_OW", widths},
            {"STAGES", {0}}};
  }

  bool worth_trying(const TileValues& values) const override {
    const GroupedTile t = tile_of(values);
    // More than two blocks an SM only even out the waves of many tiles.
    if (values[sm_blocks_axis] > 2 && 2 * tiles(values) < target_.sm_count) return false;
    return t.warps() >= 4 && t.warps_k <= t.slices() && t.block_oh * t.block_ow <= 320 &&
           SplitStrategy::worth_trying(values);
  }

  double cost(TileValues& values, Rejection reject) const override {
    const GroupedTile t = tile_of(values);
    if (check(t, reject) == Rejection::impossible) return Rejection::impossible;
    int& stages = values[GroupedTile::stages_axis];
    if (stages == 0) {
      const i64 blocks = std::clamp<i64>(blocks_per_sm(grid_of(values)), 1, values[sm_blocks_axis]);
      const i64 room = target_.shared_per_sm / blocks - 1280;
      stages = static_cast<int>(std::clamp<i64>(room / t.stage_bytes(), 2, 4));
    }
    if (stages < 2 || stages > 16) return reject("STAGES must be 2 to 16");
    const SplitGrid grid = grid_of(values);
    if (grid.threads * round_up(grid.registers, 8) > 1 << 16 || (t.warps() > 8 && grid.registers > 168))
      return reject("{} warps of this tile do not fit an SM's registers", t.warps());
    if (settle(values, grid, reject) == Rejection::impossible) return Rejection::impossible;
    return estimate(values, grid) + repack_microseconds(g_, grouping_.repack);
  }

  Recipe recipe(const TileValues& values) const override {
    const GroupedTile t = tile_of(values);
    Recipe recipe{.precision = fixed_order(g_.dtype, g_.math)};
    const Geometry packed = add_repack(recipe, g_, grouping_.repack);
    // The weight keeps its own channels.
    Geometry g = g_;
    g.input = packed.input;
    g.output = packed.output;
    add_launches(
        recipe, g, values, grid_of(values),
        {jit::Template::builtin("conv_gradient/weight_grouped.cu"),
         "conv_weight_grouped",
         {int_constant("THREADS", 32 * t.warps()), int_constant("SPAN_GROUPS", grouping_.span_groups),
          int_constant("IN_PITCH", grouping_.in_pitch), int_constant("OUT_PITCH", grouping_.out_pitch),
          int_constant("INPUT_CHANNELS", t.input_channels()),
          int_constant("GRADIENT_CHANNELS", t.gradient_channels()),
          int_constant("INPUT_BYTES", t.input_bytes()), int_constant("GRADIENT_BYTES", t.gradient_bytes()),
          int_constant("LINE_BYTES", t.line_bytes())}},
        [height = t.block_oh, width = t.block_ow](const ConvParams& params) {
          return params.batch * ceil_div(i64{params.out[1]}, height) * ceil_div(i64{params.out[2]}, width);
        });
    return recipe;
  }

 private:
  GroupedTile tile_of(const TileValues& values) const { return {g_, grouping_, values}; }

  i64 tiles(const TileValues& values) const override {
    const GroupedTile t = tile_of(values);
    return ceil_div(g_.groups, t.block_groups) * ceil_div(g_.group_out(), t.block_m) *
           ceil_div(g_.group_in(), t.block_n);
  }
  bool stores_in_any_order() const override { return true; }

  SplitGrid grid_of(const TileValues& values) const {
    const GroupedTile t = tile_of(values);
    return {tiles(values), 32 * t.warps(), t.registers(), t.shared_bytes(values[GroupedTile::stages_axis])};
  }

  double check(const GroupedTile& t, Rejection reject) const {
    const i64 span = grouping_.span_groups;
    if (t.block_groups % span != 0) return reject("BLOCK_GROUPS must be a multiple of {}", span);
    if ((t.warp_m != 16 && t.warp_m != 32) || t.block_m % t.warp_m != 0 || t.block_n % unit != 0)
      return reject("WARP_M must be 16 or 32 and divide BLOCK_M, and BLOCK_N must be a multiple of 16");
    if (t.block_groups > 1 &&
        (t.block_m < span * grouping_.out_pitch || t.block_n < span * grouping_.in_pitch))
      return reject("with several BLOCK_GROUPS, BLOCK_M and BLOCK_N must cover a group");
    if (t.warps() > most_warps) return reject("the tile takes more than {} warps", most_warps);
    if (std::max(t.block_oh, t.block_ow) > longest_tile)
      return reject("BLOCK_OH and BLOCK_OW must be at most {}", longest_tile);
    return 0;
  }

  double estimate(const TileValues& values, const SplitGrid& grid) const {
    constexpr double cache_bytes_per_cycle = 28;
    constexpr double load_latency = 1000;
    constexpr double barrier_latency = 200;
    const GroupedTile t = tile_of(values);
    const double taps = real(g_.taps());

    // A warp's slice takes so many cycles of shared memory, which the SM shares, and of its own tensor core.
    const double slices = real(ceil_div(t.slices(), t.warps_k));
    const double reads = 4 * (taps + real(t.warp_m) / 16);
    const double products = taps * real(t.warp_m) / 8 * 6.4;
    // A piece of a pixel costs as much as 16 bytes more.
    const auto fetched = [&](i64 pixels, i64 channels) {
      return real(pixels * (channels * g_.element_bytes() + 16));
    };
    const double bytes = fetched(t.patch(1) * t.patch(2), t.input_channels()) +
                         fetched(t.block_oh * t.block_ow, t.gradient_channels());
    const double math = std::max(real(t.warps()) * slices * reads + bytes / 128,
                                 real(ceil_div(t.warps(), 4)) * slices * products);
    const double loads = bytes / cache_bytes_per_cycle;
    // Two stages overlap loads with products poorly. Each warp also works out the addresses of a stage.
    const double exposed = values[GroupedTile::stages_axis] == 2 ? 0.6 : 0.25;
    const double busy = std::max(math, loads) + exposed * std::min(math, loads) + 40 * real(t.warps());

    const double alone = slices * (100 + reads + products) + bytes / real(t.warps()) / 16;
    const double latency = std::max(alone, load_latency / (values[GroupedTile::stages_axis] - 1));
    const double ending = real(t.sum_bytes()) / (g_.group_in() % 4 == 0 ? 48 : 16);
    const i64 units =
        std::max<i64>(g_.batch, 1) * ceil_div(g_.out[1], t.block_oh) * ceil_div(g_.out[2], t.block_ow);
    return microseconds(values, grid, units, busy, latency + barrier_latency, ending);
  }

  Grouping grouping_;
};

}  // namespace

void add_weight_grouped(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<WeightGrouped>(geometry, target));
}

}  // namespace kstamp::detail::conv
