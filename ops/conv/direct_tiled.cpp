// The host side of templates/conv/direct_tiled.cu.
#include <algorithm>

#include "ops/conv/direct_tile.hpp"
#include "ops/conv/pixel_runs.hpp"
#include "ops/conv/strategies.hpp"

namespace kstamp::detail::conv {
namespace {

enum AxisIndex : std::size_t {
  block_n_axis,
  block_ow_axis,
  warps_axis,
  split_k_axis,
  thread_n_axis,
  thread_ow_axis,
  block_k_axis,
  stages_axis,
  blocks_per_sm_axis
};

constexpr i64 direct_max_cluster = 8;
constexpr i64 max_threads = 1024;
constexpr i64 direct_max_registers = 255;
constexpr i64 max_thread_side = 16;
constexpr i64 usual_thread_n = 8;
constexpr i64 usual_thread_bytes = 32;  // Of a thread's columns.
constexpr i64 usual_warps = 8;
// A thread's loads of one step are unrolled, so they bound the time to compile.
constexpr i64 max_slice_k = 64;
constexpr i64 usual_slice_k = 36;

/// The tile's threads per slice, with a slice for each that fits the warps asked for.
DirectTile with_thread_tile(const TileValues& v, i64 thread_n, i64 thread_ow) {
  DirectTile t{v[block_n_axis], v[block_ow_axis], v[split_k_axis], thread_n, thread_ow, 1};
  t.slices = std::max<i64>(1, i64{32} * v[warps_axis] / t.threads());
  return t;
}

/// How many blocks an SM holds. Each of its four schedulers has registers for its own warps.
i64 blocks_by_registers(const DirectTile& t, i64 registers) {
  if (registers > direct_max_registers) return 0;
  const i64 warps = 4 * std::min<i64>(512 / round_up(registers, 8), 8);
  return std::min<i64>(warps / ceil_div(t.threads(), 32), 8);
}

class DirectTiled final : public Strategy {
 public:
  DirectTiled(const Geometry& geometry, const Target& target)
      : g_(geometry), target_(target), access_(geometry, target) {}

  std::string_view name() const override { return "direct_tiled"; }
  std::string refusal() const override { return {}; }
  /// With small groups, tensor cores multiply mostly zeros, and need planes copied to channels-last too.
  bool rivals_all() const override {
    return g_.groups > 1 && g_.group_in() > 1 && g_.group_in() <= 16 && has_pixels_innermost(g_.input);
  }

  std::vector<TileAxis> axes() const override {
    // What one image offers an SM. Small tiles and splits are only worth trying where that is little.
    const double outputs =
        static_cast<double>(volume(g_.out)) * static_cast<double>(g_.out_channels) / target_.sm_count;
    const i64 channels = g_.group_out();
    std::vector<int> heights;
    for (const int height : {1, 2, 4, 8, 16, 32, 64, 128}) {
      const bool covers = height >= channels && height < 2 * channels;
      const bool pads_less = height >= 16 && round_up(channels, height) < round_up(channels, 2 * height);
      const bool is_usual = height >= 64 || (height == 32 && outputs < 4096);
      if ((covers || (height < channels && (pads_less || is_usual))) && (height < 128 || outputs >= 2048))
        heights.push_back(height);
    }
    std::vector<int> widths{64, 128};
    if (outputs < 2048) widths.insert(widths.begin(), 32);
    if (channels <= 64 && outputs >= 2048 / 64 * static_cast<double>(channels)) widths.push_back(256);
    std::vector<int> splits{1};
    for (const int split : {2, 4, 8}) {
      if (has_clusters() && access_.reduction >= 64 * split && outputs * split <= 65536)
        splits.push_back(split);
    }
    return {{"BLOCK_N", heights}, {"BLOCK_OW", widths}, {"WARPS", {4, 8}},
            {"SPLIT_K", splits},  {"THREAD_N", {0}},    {"THREAD_OW", {0}},
            {"BLOCK_K", {0}},     {"STAGES", {0}},      {"BLOCKS_PER_SM", {0}}};
  }

  double cost(TileValues& values, Rejection reject) const override {
    if (values[split_k_axis] > 1 && !has_clusters()) {
      return reject("SPLIT_K needs the clusters of sm_90 or sm_100, but the target is {}",
                    target_.architecture());
    }
    if (values[split_k_axis] > direct_max_cluster)
      return reject("SPLIT_K must be at most {}", direct_max_cluster);
    for (const auto& [side, block] :
         {std::pair{thread_n_axis, block_n_axis}, {thread_ow_axis, block_ow_axis}}) {
      const int pin = values[side];
      if (pin != 0 && (!is_power_of_two(pin) || pin > max_thread_side || values[block] % pin != 0)) {
        return reject(
            "THREAD_N and THREAD_OW must be powers of two up to {} that divide BLOCK_N and BLOCK_OW",
            max_thread_side);
      }
    }
    const std::vector<DirectTile> shapes = thread_tiles(values);
    if (shapes.empty()) return reject("BLOCK_N x BLOCK_OW needs more threads than WARPS gives");

    DirectTile best{};
    double least = Rejection::impossible;
    for (const DirectTile& shape : shapes) {
      for (const i64 block_k : depths(shape, values[block_k_axis])) {
        DirectTile t = shape;
        t.block_k = block_k;
        const double cost = complete(t, values, reject);
        if (cost < least) best = t;
        least = std::min(least, cost);
      }
    }
    if (least == Rejection::impossible) return least;
    values[thread_n_axis] = static_cast<int>(best.thread_n);
    values[thread_ow_axis] = static_cast<int>(best.thread_ow);
    values[block_k_axis] = static_cast<int>(best.block_k);
    values[stages_axis] = static_cast<int>(best.stages);
    values[blocks_per_sm_axis] = static_cast<int>(best.blocks_per_sm);
    // As measured for small groups, this model is that much more cautious than the others.
    return rivals_all() ? 0.8 * least : least;
  }

  Recipe recipe(const TileValues& values) const override {
    const DirectAccess& a = access_;
    DirectTile t = with_thread_tile(values, values[thread_n_axis], values[thread_ow_axis]);
    t.block_k = values[block_k_axis];
    t.stages = values[stages_axis];
    t.run = cheapest_run(a, t);

    jit::KernelSpec kernel{jit::Template::builtin("conv/direct_tiled.cu"), "conv_direct_tiled",
                           g_.constants()};
    // The sums are exact, and reported so: the epilogue must not take TF32's short cuts either.
    for (jit::Constant& constant : kernel.constants) {
      if (constant.name == "TF32") constant.value = false;
    }
    stamp_tile(values, kernel);
    kernel.constants.insert(kernel.constants.end(), {int_constant("SLICES", t.slices),
                                                     {"ASYNC", a.async},
                                                     {"TAPS_INNERMOST", a.taps_innermost},
                                                     int_constant("RUN", t.run),
                                                     {"PADDED", a.padded},
                                                     int_constant("PIXEL_VECTOR", t.pixel_vector(a)),
                                                     int_constant("CHANNEL_VECTOR", t.channel_vector(a)),
                                                     {"FLAT_WEIGHTS", a.flat_weights},
                                                     int_constant("WEIGHT_VECTOR", t.weight_vector(a)),
                                                     {"ALONG_CHANNELS", a.along_channels},
                                                     int_constant("OUTPUT_VECTOR", t.output_vector(a)),
                                                     int_constant("SHARED_BYTES", t.shared_bytes(a))});
    const jit::LaunchShape shape{.block = {static_cast<std::uint32_t>(t.threads())},
                                 .shared_bytes = static_cast<std::uint32_t>(t.shared_bytes(a)),
                                 .cluster = {static_cast<std::uint32_t>(t.split_k)},
                                 .overlap_prior = true};
    const i64 per_column_tile = t.channel_tiles(g_) * t.split_k;
    const auto bind = [&g = g_, per_column_tile, block_ow = t.block_ow](const Call& call, Binding& binding) {
      const ConvParams params = g.params(call);
      const i64 column_tiles = ceil_div(pixels_of(params), block_ow);
      const i64 across = std::min(column_tiles, max_int32 / per_column_tile);
      binding.set_grid(across * per_column_tile, ceil_div(column_tiles, across));
      binding.pass(params);
    };
    return {.launches = {{std::move(kernel), shape, bind}}, .precision = fixed_order(g_.dtype)};
  }

 private:
  bool has_clusters() const { return target_.compute_capability == 90 || target_.compute_capability == 100; }

  /// The ways to cut the tile among threads, from the largest register tile down. A tile too large for the
  /// usual number of warps gets as many as it needs.
  std::vector<DirectTile> thread_tiles(const TileValues& v) const {
    const int pinned_n = v[thread_n_axis];
    const int pinned_ow = v[thread_ow_axis];
    i64 n = pinned_n != 0 ? pinned_n : lowest_bit(usual_thread_n | v[block_n_axis]);
    i64 ow =
        pinned_ow != 0 ? pinned_ow : lowest_bit(usual_thread_bytes / access_.sum_bytes | v[block_ow_axis]);
    std::vector<DirectTile> shapes;
    for (;;) {
      const DirectTile t = with_thread_tile(v, n, ow);
      if (t.threads() > i64{32} * v[warps_axis]) {
        if (shapes.empty() && v[warps_axis] >= usual_warps) shapes.push_back(t);
        return shapes;
      }
      const bool halves_n = pinned_n == 0 && n > 1;
      const bool halves_ow = pinned_ow == 0 && ow > 1;
      // Slices that share a warp would meet bank conflicts.
      if (t.threads() / t.slices > 16 || (!halves_n && !halves_ow)) shapes.push_back(t);
      if (!halves_n && !halves_ow) return shapes;
      (halves_ow && (ow >= n || !halves_n) ? ow : n) /= 2;
    }
  }

  /// The values of BLOCK_K to try.
  std::vector<i64> depths(const DirectTile& t, i64 pin) const {
    if (pin != 0) return {pin};
    const i64 whole = std::max<i64>(ceil_div(access_.reduction, t.slices), 1);
    std::vector<i64> all;
    for (i64 terms = 1; terms <= std::min(whole + 1, usual_slice_k); ++terms) all.push_back(terms * t.slices);

    return all;
  }

  /// Works out the rest of a tile whose BLOCK_K is set, and returns its cost.
  double complete(DirectTile& t, const TileValues& pins, Rejection reject) const {
    const DirectAccess& a = access_;
    if (t.threads() > max_threads)
      return reject("the tile needs {} threads, but a block has at most {}", t.threads(), max_threads);
    if (t.block_k % t.slices != 0 || t.block_k > max_slice_k * t.slices) {
      return reject("BLOCK_K must be 1 to {} times the {} slices that the WARPS make", max_slice_k, t.slices);
    }
    if (t.split_k > std::max<i64>(t.steps(a), 1))
      return reject("SPLIT_K must be at most the problem's steps");
    if (t.channel_tiles(g_) * t.split_k > max_int32) return reject("the problem has too many channel tiles");
    t.run = cheapest_run(a, t);

    const i64 wanted = std::max(pins[blocks_per_sm_axis], 1);
    if (blocks_by_registers(t, t.thread_n * t.thread_ow * a.sum_bytes / 4 + 32) < wanted) {
      return reject("the sums of BLOCK_N x BLOCK_OW do not fit an SM's registers");
    }
    const i64 by_registers = blocks_by_registers(t, t.registers(g_, a));
    // A tile that may spill is for those who pin it.
    const double penalty = by_registers < wanted ? 4 : 1;

    const i64 steps = std::max<i64>(ceil_div(t.steps(a), t.split_k), 1);
    if (pins[stages_axis] == 1 && steps > 1) return reject("STAGES must be at least 2");
    const i64 most_stages =
        pins[stages_axis] != 0 ? pins[stages_axis] : std::min<i64>(steps, a.async ? 4 : 2);
    const i64 fewest_stages = pins[stages_axis] != 0 ? most_stages : std::min<i64>(most_stages, 2);
    const i64 reserved = target_.shared_per_sm - target_.shared_per_block;
    double least = Rejection::impossible;
    DirectTile trial = t;
    for (trial.stages = fewest_stages; trial.stages <= most_stages; ++trial.stages) {
      const i64 fitting = target_.shared_per_sm / (round_up(trial.shared_bytes(a), 128) + reserved);
      if (fitting < wanted) break;
      trial.blocks_per_sm =
          pins[blocks_per_sm_axis] != 0 ? wanted : std::clamp(by_registers, wanted, fitting);
      const double cost = penalty * direct_cost(g_, target_, a, trial);
      // At the same cost, a third stage is a margin against slow loads.
      if (cost < least || (cost == least && trial.stages == 3)) t = trial;
      least = std::min(least, cost);
    }
    if (least < Rejection::impossible) return least;
    return reject("the tile does not fit in {} bytes of shared memory",
                  target_.shared_per_sm / wanted - reserved);
  }

  const Geometry& g_;
  const Target& target_;
  DirectAccess access_;
};

}  // namespace

void add_direct_tiled(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<DirectTiled>(geometry, target));
}

}  // namespace kstamp::detail::conv
