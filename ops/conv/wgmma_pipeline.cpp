#include "ops/conv/wgmma_pipeline.hpp"

#include <algorithm>

#include "ops/conv/strategies.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 max_stages = 12;
constexpr i64 max_cluster = 8;
// Beside its sums, a thread holds addresses and the epilogue's channel operands.
constexpr i64 least_spare_registers = 40;

/// Room of their own spares the parts of a split reduction a barrier across the cluster.
bool parts_reuse_stages(const WgmmaTile& t) { return t.gathered_results() * 4 > 32 << 10; }

}  // namespace

void WgmmaMainloop::count_slow_rows(i64 rows, i64 row_bytes, i64 pixel_bytes, bool last_is_whole) {
  constexpr i64 line_bytes = 128;
  const i64 pitch = round_up(pixel_bytes, 16);
  straddling_rows +=
      real(rows * std::max<i64>(0, std::min(row_bytes, pitch) - lowest_bit(pitch))) / line_bytes;
  if (last_is_whole) return;
  if (pitch > row_bytes && pitch % row_bytes != 0)
    clipped_rows += real(rows) / real(ceil_div(pitch, row_bytes));
  unloaded_bytes += real(rows * row_bytes) * empty_share(pitch, row_bytes);
}

i64 wgmma_shared_bytes(const WgmmaTile& t, const WgmmaMainloop& mainloop, i64 stages) {
  i64 loads = stages * round_up(mainloop.loaded_bytes, 1024) + 2 * mainloop.transposed_bytes;
  loads += mainloop.extra_bytes;
  i64 buffer = mainloop.staged_output ? t.block_m * t.block_n * 2 : 0;
  i64 control = 16 * (stages + t.warpgroups());
  if (const auto& own = mainloop.sliced) {
    const i64 slots = ceil_div(stages - 1, own->slot_steps) + 1;
    loads = stages * own->stage_bytes + own->filter_bytes + slots * own->slot_bytes;
    buffer = own->buffer_bytes;
  }
  if (!mainloop.is_swapped) control += t.warpgroups() * 4 * mainloop.channel_lanes * t.block_n;
  const i64 parts = t.gathered_results() * 4;
  return (parts_reuse_stages(t) ? std::max(loads, parts) : loads + parts) + t.teams * buffer + control;
}

i64 wgmma_room(const Target& target, const WgmmaTile& t) {
  const i64 reserved = target.shared_per_sm - target.shared_per_block;
  return target.shared_per_sm / t.blocks_per_sm - reserved;
}

i64 WgmmaTile::spare_registers() const {
  // An SM's four schedulers each have registers for their own warps.
  const i64 warps_per_scheduler = ceil_div(threads() / 32 * blocks_per_sm, 4);
  return std::min<i64>(255, 512 / warps_per_scheduler / 8 * 8) - block_m * block_n / (128 * consumers);
}

std::string wgmma_refusal(const Geometry& g, const Target& target) {
  if (target.compute_capability != 90)
    return text("needs sm_90a, but the target is {}", target.architecture());
  return tensor_core_refusal(g, target);
}

std::vector<int> wgmma_widths(const Geometry& g, int widest) {
  std::vector<int> widths;
  for (const int width : {16, 32, 48, 64, 80, 96, 128, 160, 192, 256}) {
    const bool pads_little = round_up(g.out_channels, width) - g.out_channels < 16;
    const bool is_useful = is_power_of_two(width) ? width < 2 * g.out_channels || width == 16 : pads_little;
    if (is_useful && width <= widest) widths.push_back(width);
  }
  return widths;
}

std::vector<TileAxis> wgmma_axes(const Geometry& g) {
  std::vector<int> depths;
  const i64 channel_bytes = g.group_in() * g.element_bytes();
  for (const i64 bytes : {128, 64, 32}) {
    const bool pads_less =
        bytes == 128 || round_up(channel_bytes, bytes) < round_up(channel_bytes, 2 * bytes);
    if (pads_less && (channel_bytes > bytes / 2 || bytes == 32))
      depths.push_back(static_cast<int>(bytes / g.element_bytes()));
  }
  return {{"BLOCK_M", {64, 128, 192, 256}},
          {"BLOCK_N", wgmma_widths(g, 256)},
          {"BLOCK_K", depths},
          {"CONSUMERS", {1, 2, 3}},
          {"TEAMS", {1, 2}},
          {"SPLIT_K", {1, 2, 3, 4, 8}},
          {"BLOCKS_PER_SM", {1, 2, 3}},
          {"STAGES", {0}}};
}

bool is_promising(const Geometry& g, const WgmmaTile& t, bool staged_output) {
  // The least room for registers serves only the plainest epilogue without a spill.
  const i64 for_operands =
      g.live_pixel_operands() * (staged_output ? 8 : 32) + 4 * std::clamp<i64>(g.channel_values() - 3, 0, 6);
  // A thread that stores its own results has an address in each pixel operand for each of its rows.
  const i64 for_more_rows =
      24 * std::max<i64>(g.live_pixel_operands() - 1, 0) * (t.block_m / t.consumers / 64 - 1);
  const i64 for_stores = staged_output ? 0 : g.epilogue_nodes() == 0 && g.output.element_bytes == 2 ? 8 : 32;
  if (t.spare_registers() < least_spare_registers + for_stores + for_operands + for_more_rows) return false;
  // Narrow tiles are for problems too small to fill the GPU, or for few channels.
  const bool is_narrow = t.block_n <= 32 && t.block_n < g.out_channels;
  const bool is_plain = t.consumers == 1 && t.teams == 1;
  // Four slabs to a warpgroup, in two teams, spill.
  if (t.block_m == 256 && t.consumers == 1 && t.teams == 2) return false;
  if (t.split_k > 1) {
    const i64 steps = g.taps() * ceil_div(g.in_channels, t.block_k);
    if (t.consumers == 2 && t.block_m == 128 && t.teams == 1)
      return t.block_n >= 128 && t.split_k <= 4 && t.blocks_per_sm == 1 && steps >= 8 * t.split_k;
    if (!is_plain || t.split_k == 3 || steps < 4 * t.split_k || t.blocks_per_sm > (t.block_m == 64 ? 2 : 1))
      return false;
    return t.block_m == 64 || (t.block_m == 128 && !is_narrow && t.split_k == 2);
  }
  if (is_narrow) return is_plain && (t.block_m == 64 || (t.block_m == 128 && t.blocks_per_sm == 2));
  if (t.teams > 1) return t.block_m == 64 || (t.blocks_per_sm == 1 && (t.consumers == 1 || t.block_m == 128));
  if (t.consumers > 1 || t.block_m == 64) return true;
  return t.blocks_per_sm == 1 || t.block_m == 128;
}

bool fits_a_swizzle(const Geometry& g, const WgmmaTile& t, Rejection reject) {
  const i64 bytes = t.block_k * g.element_bytes();
  if (bytes == 32 || bytes == 64 || bytes == 128) return true;
  reject("BLOCK_K must make rows of 32, 64 or 128 bytes, but makes {}", bytes);
  return false;
}

double fit_wgmma_tile(const Geometry& g, const Target& target, TileValues& values,
                      const WgmmaMainloop& mainloop, Rejection reject) {
  WgmmaTile t(values);
  if (t.block_m % 64 != 0 || (t.block_m > 256 && !mainloop.stacked))
    return reject("BLOCK_M must be 64, 128, 192 or 256");
  if (const i64 unit = mainloop.sliced ? 8 : 16; t.block_n % unit != 0 || t.block_n > 256)
    return reject("BLOCK_N must be a multiple of {}, up to 256", unit);
  if (t.stages == 1) return reject("STAGES must be at least 2");
  if (t.teams > 2) return reject("TEAMS must be 1 or 2");
  if (t.blocks_per_sm > 4) return reject("BLOCKS_PER_SM must be at most 4");
  if (t.split_k > max_cluster || (t.split_k > mainloop.steps && !mainloop.is_weight_gradient)) {
    return reject("SPLIT_K must be at most {}, and at most the problem's steps", max_cluster);
  }
  if (t.block_m % (64 * t.consumers) != 0)
    return reject("each of the CONSUMERS takes a multiple of 64 rows of BLOCK_M");
  if (t.split_k > 1 && t.teams > 1) return reject("SPLIT_K needs TEAMS to be 1");
  if (std::max(mainloop.cluster.m, mainloop.cluster.n) > (t.split_k > 1 ? 1 : 2))
    return reject("CLUSTER_M and CLUSTER_N must be 1, or without SPLIT_K also 2");
  if (t.split_k > 1 && mainloop.passes > 1) return reject("SPLIT_K needs a stride of 1");
  if (t.warpgroups() > 4 || t.spare_registers() < least_spare_registers) {
    return reject("the sums of BLOCK_M x BLOCK_N do not fit the consumers' registers");
  }

  const auto fits = [&] { return wgmma_shared_bytes(t, mainloop, t.stages) <= wgmma_room(target, t); };
  if (t.stages == 0) {
    const i64 useful =
        t.split_k > 1 && !mainloop.is_weight_gradient ? ceil_div(mainloop.steps, t.split_k) : max_stages;
    t.stages = std::clamp<i64>(useful, 2, max_stages);
    while (t.stages > 2 && !fits()) --t.stages;
    values[WgmmaTile::stages_axis] = static_cast<int>(t.stages);
  }
  if (!fits()) {
    return reject("{} STAGES of this tile do not fit in {} bytes of shared memory", t.stages,
                  target.shared_per_block);
  }
  if (mainloop.tiles * t.split_k > max_int32) return reject("the problem has too many tiles");
  return wgmma_cost(g, target, t, mainloop);
}

Launch wgmma_launch(jit::KernelSpec kernel, const WgmmaTile& t, const WgmmaMainloop& mainloop) {
  const i64 shared_bytes = wgmma_shared_bytes(t, mainloop, t.stages);
  kernel.constants.push_back({"PARTS_REUSE_STAGES", parts_reuse_stages(t)});
  kernel.constants.push_back({"STAGED_OUTPUT", mainloop.staged_output});
  kernel.constants.push_back(int_constant("SHARED_BYTES", shared_bytes));
  return {.kernel = std::move(kernel),
          .shape = {.block = {static_cast<std::uint32_t>(t.threads())},
                    .shared_bytes = static_cast<std::uint32_t>(shared_bytes),
                    .cluster = {static_cast<std::uint32_t>(t.split_k * mainloop.cluster.blocks())},
                    .overlap_prior = true},
          .bind = {},
          .can_go_backwards = true};
}

}  // namespace kstamp::detail::conv
