// The host side of templates/conv/gemm_mma.cu: the six strategies gemm_{sync,async,tma}_{cmma,mma}.
#include <algorithm>
#include <bit>

#include "ops/conv/gemm_mma_tile.hpp"
#include "ops/conv/strategies.hpp"
#include "ops/conv/tma.hpp"
#include "ops/conv/wgmma_constants.hpp"
#include "ops/conv/wgmma_pipeline.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr std::size_t mma_stages_axis = 4;
constexpr i64 most_chosen_stages = 5;
constexpr i64 max_registers = 255;
constexpr i64 copy_bytes = 16;
constexpr i64 least_async_bytes = 4;

/// The channels of the widest access after layout correction, whose zeros may be read too. They follow only
/// the input's last group, unless its groups are padded.
i64 width_when_packed(const Geometry& g, bool is_input) {
  const i64 whole = copy_bytes / g.element_bytes();
  if (has_odd_groups(g)) return whole;
  if (is_input && g.groups > 1) return std::min(whole, lowest_bit(g.group_in()));
  const auto enough = static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(g.group_in())));
  return std::clamp(enough, least_async_bytes / g.element_bytes(), whole);
}

/// The channels of the widest access that stays inside one group of one pixel, and so never meets a gap.
i64 width_in_place(const Geometry& g, const Operand& operand) {
  if (operand.has_zero_fill) return width_when_packed(g, false);
  return std::min(operand.vector_width(), lowest_bit(g.group_in()));
}

/// Copies of 4 bytes are slow, but beat a pass over an input that the kernel itself reads little.
Repack async_repack(const Geometry& g) {
  const auto gains = [&](const Operand& operand, bool is_input, i64 good_bytes) {
    const i64 width = width_in_place(g, operand);
    return width * g.element_bytes() < good_bytes && width < width_when_packed(g, is_input);
  };
  const bool input = gains(g.input, true, g.taps() == 1 || g.group_in() <= 4 ? least_async_bytes : 8);
  return {.input = input,
          .weight = gains(g.weight, false, input ? copy_bytes : 8),
          .pad_groups = input && has_odd_groups(g)};
}

MmaPolicy make_policy(const Geometry& g, MmaLoader loader, bool cmma) {
  MmaPolicy policy{loader, cmma};
  if (g.in_channels == 0 || g.dtype == DType::f64) return policy;  // Refused.
  const i64 whole = copy_bytes / g.element_bytes();
  if (loader == MmaLoader::tma)
    return {loader, cmma, tma_repack(g), whole, whole, round_up(g.group_in(), whole)};
  if (loader == MmaLoader::async) policy.repack = async_repack(g);
  policy.input_width = policy.repack.input ? width_when_packed(g, true) : width_in_place(g, g.input);
  policy.weight_width = policy.repack.weight ? width_when_packed(g, false) : width_in_place(g, g.weight);
  // Pieces that lie within one tap take less arithmetic, which is worth a few zeros among many channels.
  const bool has_many = g.group_in() > 4 * whole;
  policy.tap_pitch =
      round_up(g.group_in(), has_many ? whole : std::max(policy.input_width, policy.weight_width));
  return policy;
}

/// The loader that reads in place an input which wgmma would need a copy of. That can pay for a 1x1 filter.
std::optional<MmaLoader> rival_of_wgmma(const Geometry& g, const Target& target) {
  if (g.taps() > 1 || g.groups > 1 || !wgmma_refusal(g, target).empty()) return {};
  if (tma_can_address(g.input) || planes_refusal(g, target).empty()) return {};
  const Repack copies = async_repack(g);
  return copies.input || copies.weight ? MmaLoader::sync : MmaLoader::async;
}

MmaRates hopper_rates(const Target& target, MmaLoader loader) {
  const WgmmaConstants& fitted = wgmma_constants();
  return {.launch_microseconds = fitted.mma_launch_microseconds,
          .cycles_per_microsecond = fitted.mma_cycles_per_microsecond,
          .memory_bytes_per_cycle = memory_bytes_per_microsecond(target) * fitted.mma_memory_share /
                                    fitted.mma_cycles_per_microsecond / target.sm_count,
          .cache_bytes_per_cycle = fitted.mma_cache_bytes_per_cycle,
          .load_latency = fitted.mma_load_latency_cycles,
          .barrier_latency = fitted.mma_barrier_cycles,
          .start_and_end_latency = fitted.mma_start_and_end_cycles,
          .results_per_cycle = fitted.mma_results_per_cycle,
          .latency_per_result = fitted.mma_latency_per_result,
          .warps_for_half_bandwidth = fitted.mma_warps_for_half_bandwidth,
          .input_access_factor = fitted.mma_input_access_factor,
          .exposed_share = fitted.mma_exposed_share,
          .crowding_penalty = loader == MmaLoader::async ? fitted.mma_crowding_penalty : 0};
}

class GemmMma final : public Strategy {
 public:
  GemmMma(std::string_view name, const Geometry& geometry, const Target& target, MmaLoader loader, bool cmma)
      : name_(name),
        g_(geometry),
        target_(target),
        policy_(make_policy(geometry, loader, cmma)),
        is_rival_(!cmma && rival_of_wgmma(geometry, target) == loader) {}

  std::string_view name() const override { return name_; }

  std::string refusal() const override {
    if (policy_.loader == MmaLoader::async && target_.compute_capability < 80)
      return text("needs sm_80 or later for cp.async, but the target is {}", target_.architecture());
    if (std::string reason = tensor_core_refusal(g_, target_); !reason.empty()) return reason;
    if (by_tma()) return tma_refusal(g_, target_);
    if (policy_.loader == MmaLoader::async && policy_.input_width * g_.element_bytes() < least_async_bytes) {
      return text(
          "copies at least {} bytes at a time, but each group has {} input channels, which are {} bytes",
          least_async_bytes, g_.group_in(), g_.group_in() * g_.element_bytes());
    }
    // The kernel counts both in 32 bits, and runs a little past their ends.
    constexpr i64 most = max_int32 - (i64{1} << 19);
    if (g_.pixels() > 2 * most)
      return text("counts at most {} output pixels, but the problem has {}", 2 * most, g_.pixels());
    if (const i64 terms = g_.taps() * policy_.tap_pitch; terms > most)
      return text("adds at most {} terms, but a filter with its channels padded has {}", most, terms);
    return {};
  }

  /// With so few channels to a group, nearly all of a 16 x 16 product is zeros.
  bool recommended() const override { return g_.group_in() * g_.group_out() >= 32; }
  std::string_view cost_model() const override { return is_rival_ ? wgmma_cost_model : std::string_view(); }

  std::vector<TileAxis> axes() const override {
    std::vector<int> widths;
    for (const int width : {16, 32, 64, 128, 256}) {
      if (width == 16 ? g_.group_out() <= 48 : width < 2 * g_.group_out()) widths.push_back(width);
    }
    const i64 run_bytes = (by_tma() ? 1 : g_.taps()) * policy_.tap_pitch * g_.element_bytes();
    std::vector<int> depths;
    for (const i64 bytes : {128, 64, 32}) {
      // Single elements take so many registers that only short rows leave room for a large tile.
      const bool is_useful =
          bytes == 32 ? run_bytes <= 96 || policy_.input_width == 1 : run_bytes > bytes / 2;
      if (is_useful) depths.push_back(static_cast<int>(bytes / g_.element_bytes()));
    }
    return {{"BLOCK_M", {32, 64, 128, 256}},
            {"BLOCK_N", widths},
            {"BLOCK_K", depths},
            {"WARPS", {4, 8}},
            {"STAGES", {0}}};
  }

  double cost(TileValues& values, Rejection reject) const override {
    MmaTile t = tile_of(values);
    if (t.row_bytes() != 32 && t.row_bytes() != 64 && t.row_bytes() != 128)
      return reject("BLOCK_K must make rows of 32, 64 or 128 bytes, but makes {}", t.row_bytes());
    if (t.warps != 2 && t.warps != 4 && t.warps != 8) return reject("WARPS must be 2, 4 or 8");
    if (t.block_m > 256 || t.block_n > 256) return reject("BLOCK_M and BLOCK_N must be at most 256");
    if (t.warps_n() == 0) {
      return reject(
          "the WARPS must share BLOCK_M x BLOCK_N in equal parts of 16, 32, 48 or 64 pixels by 16, 32 or 64 "
          "channels");
    }
    if (t.registers() > max_registers)
      return reject("a thread's share of BLOCK_M x BLOCK_N x BLOCK_K does not fit its registers");
    if (t.stages == 0) values[mma_stages_axis] = static_cast<int>(t.stages = best_stages(t));
    if (policy_.loader == MmaLoader::sync && t.stages != 2)
      return reject("STAGES must be 2, since ordinary loads wait in registers");
    if (t.stages < 2 || t.stages > 16) return reject("STAGES must be 2 to 16");
    if (!fits(t)) {
      return reject("{} STAGES of this tile need {} bytes of shared memory, but the target has {}", t.stages,
                    t.shared_bytes(), target_.shared_per_block);
    }
    if (ceil_div(g_.pixels(), t.block_m) * t.channel_tiles() > max_int32)
      return reject("the problem has too many tiles");
    return microseconds(t);
  }

  Recipe recipe(const TileValues& values) const override {
    const MmaTile t = tile_of(values);
    Recipe recipe{.precision = fixed_order(g_.dtype, g_.math)};
    Geometry g = add_repack(recipe, g_, policy_.repack);

    jit::KernelSpec kernel{jit::Template::builtin("conv/gemm_mma.cu"), "conv_gemm_mma", g.constants()};
    stamp_tile(values, kernel);
    kernel.constants.insert(kernel.constants.end(),
                            {{"ASYNC_LOADS", policy_.loader == MmaLoader::async},
                             {"TMA_LOADS", by_tma()},
                             {"CMMA", policy_.cmma},
                             {"POINTWISE", is_pointwise(g)},
                             {"PADDED", g.padding != Triple{} || g.padding_end != Triple{}},
                             int_constant("TAP_PITCH", policy_.tap_pitch),
                             int_constant("INPUT_WIDTH", policy_.input_width),
                             int_constant("WEIGHT_WIDTH", policy_.weight_width),
                             int_constant("WARPS_N", t.warps_n()),
                             int_constant("BLOCKS_PER_SM", t.blocks_per_sm(target_)),
                             int_constant("SHARED_BYTES", t.shared_bytes())});
    const jit::LaunchShape shape{.block = {static_cast<std::uint32_t>(t.threads())},
                                 .shared_bytes = static_cast<std::uint32_t>(t.shared_bytes()),
                                 .overlap_prior = true};
    recipe.launches.push_back({std::move(kernel), shape, binder(std::move(g), t)});
    return recipe;
  }

 private:
  bool by_tma() const { return policy_.loader == MmaLoader::tma; }
  bool fits(const MmaTile& t) const { return t.shared_bytes() <= target_.shared_per_block; }

  double microseconds(const MmaTile& t) const {
    return t.microseconds(target_, is_rival_ ? hopper_rates(target_, policy_.loader) : MmaRates{});
  }

  MmaTile tile_of(const TileValues& v) const {
    return {g_, policy_, v[0], v[1], v[2], v[3], v[mma_stages_axis]};
  }

  /// More stages hide more of a load's latency, so they win a tie; but they may leave room for fewer blocks.
  i64 best_stages(MmaTile t) const {
    const i64 most = policy_.loader == MmaLoader::sync ? 2 : std::min(most_chosen_stages, t.steps() + 1);
    i64 best = 2;
    double least = Rejection::impossible;
    for (t.stages = 2; t.stages <= most && fits(t); ++t.stages) {
      if (const double time = microseconds(t); time <= least) {
        least = time;
        best = t.stages;
      }
    }
    return best;
  }

  std::function<void(const Call&, Binding&)> binder(Geometry geometry, const MmaTile& t) const {
    // A box is the whole swizzled row, or one plain slice of it for wmma.
    const i64 columns = policy_.cmma ? 32 / g_.element_bytes() : t.block_k;
    const i64 swizzle = policy_.cmma ? 0 : t.row_bytes();
    const Box input_box{t.block_m, columns, swizzle};
    std::optional<jit::TensorMapSpec> weight;
    if (by_tma()) weight = weight_map(geometry, {t.block_n, columns, swizzle});
    return [g = std::move(geometry), input_box, weight, across = t.channel_tiles()](const Call& call,
                                                                                    Binding& binding) {
      const ConvParams params = g.params(call);
      binding.set_grid(ceil_div(pixels_of(params), input_box.rows) * across);
      weight ? binding.pass_map(input_map(g, params, input_box), params.input) : binding.pass(0);
      weight ? binding.pass_map(*weight, params.weight) : binding.pass(0);
      binding.pass(params);
    };
  }

  std::string_view name_;
  const Geometry& g_;
  const Target& target_;
  MmaPolicy policy_;
  bool is_rival_;  ///< Whether it is ranked with the wgmma strategies.
};

}  // namespace

void add_gemm_mma(Strategies& strategies, const Geometry& geometry, const Target& target) {
  const auto add = [&](std::string_view name, MmaLoader loader, bool cmma) {
    strategies.push_back(std::make_unique<GemmMma>(name, geometry, target, loader, cmma));
  };
  add("gemm_async_mma", MmaLoader::async, false);
  add("gemm_sync_mma", MmaLoader::sync, false);
  // A stem's few channels are read as they lie sooner than they are padded for cp.async.
  if (geometry.group_in() <= 4) std::swap(strategies.back(), strategies[strategies.size() - 2]);
  add("gemm_tma_mma", MmaLoader::tma, false);
  add("gemm_async_cmma", MmaLoader::async, true);
  add("gemm_sync_cmma", MmaLoader::sync, true);
  add("gemm_tma_cmma", MmaLoader::tma, true);
}

}  // namespace kstamp::detail::conv
