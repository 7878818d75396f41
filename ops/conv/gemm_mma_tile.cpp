#include "ops/conv/gemm_mma_tile.hpp"

#include <algorithm>
#include <bit>

#include "ops/conv/pixel_runs.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 piece_bytes = 16;

/// Two things that run side by side hide most, but not all, of each other.
double overlapped(double a, double b) { return std::max(a, b) + 0.25 * std::min(a, b); }

/// Of 16-bit operands into f32 sums, by one SM through mma.sync. The data-centre chips have twice the rest's.
double products_per_cycle(const Target& target) {
  const bool is_large = target.compute_capability >= 80 && target.compute_capability % 10 == 0 &&
                        target.compute_capability < 110;
  return is_large ? 1024 : 512;
}

i64 accesses_per_piece(const Geometry& g, i64 width) { return piece_bytes / (width * g.element_bytes()); }

/// What comes from memory with the pixels of a plane that a stride skips, if no other tap reads them.
double skipped_bytes(const Geometry& g) {
  if (g.taps() > 1 || !has_pixels_innermost(g.input)) return 0;
  return real(g.pixels()) * real(g.in_channels * std::min<i64>((g.stride[2] - 1) * g.element_bytes(), 32));
}

/// Cycles for which one step keeps the busiest part of an SM busy.
double step_cycles(const MmaTile& t, const Target& target, const MmaRates& rates) {
  constexpr double shared_bytes_per_cycle = 128;
  const double row = real(t.row_bytes());
  const double products = real(t.block_m * t.block_n) * row / 2 / products_per_cycle(target);
  // wmma's 32-byte rows meet two to a bank.
  const double read = real(t.warps * (t.warp_m() + t.warp_n())) * row * (t.policy.cmma ? 2 : 1);
  const double written =
      row * (real(t.block_m * accesses_per_piece(t.g, t.policy.input_width)) * rates.input_access_factor +
             real(t.block_n * accesses_per_piece(t.g, t.policy.weight_width)));
  // A short row costs the cache a request all the same.
  const double fetched = real(t.block_m + t.block_n) * std::max(row, 72.0);
  return overlapped(
      products, std::max((read + written) / shared_bytes_per_cycle, fetched / rates.cache_bytes_per_cycle));
}

}  // namespace

i64 MmaTile::steps() const {
  return policy.loader == MmaLoader::tma ? g.taps() * ceil_div(g.in_channels, block_k)
                                         : ceil_div(g.taps() * policy.tap_pitch, block_k);
}

i64 MmaTile::warps_n() const {
  i64 best = 0;
  i64 least_rows = max_int32;
  for (const i64 columns : {64, 32, 16}) {
    const i64 across = block_n / columns;
    if (block_n % columns != 0 || warps % across != 0 || block_m % (warps / across * 16) != 0) continue;
    const i64 rows = block_m / (warps / across);
    if (rows <= 64 && rows + columns < least_rows) {
      least_rows = rows + columns;
      best = across;
    }
  }
  return best;
}

i64 MmaTile::shared_bytes() const {
  const bool by_tma = policy.loader == MmaLoader::tma;
  const i64 stage = (block_m + block_n) * row_bytes() + (policy.cmma && !by_tma ? 128 : 0);
  const i64 slab = (16 * (warp_n() + 8) + g.channel_lanes() * warp_n()) * 4;
  return std::max(std::min(stages, steps()) * stage, warps * slab) + (by_tma ? 8 * stages : 0);
}

i64 MmaTile::registers() const {
  // Each operand beyond a bias, a scale, a shift and a residual needs more.
  const i64 for_epilogue = 88 + 16 * std::max<i64>(g.live_pixel_operands() - 1, 0) +
                           8 * std::clamp<i64>(g.channel_values() - 3, 0, 4);
  const i64 sums = warp_m() * warp_n() / 32;
  i64 loop = (warp_m() + warp_n()) / 2 + 36;  // Two slices' fragments, counters and addresses.
  if (policy.loader != MmaLoader::tma) {
    const i64 pass_rows = threads() * piece_bytes / row_bytes();
    const i64 input_passes = ceil_div(block_m, pass_rows);
    const i64 weight_passes = ceil_div(block_n, pass_rows);
    const i64 input_accesses = accesses_per_piece(g, policy.input_width);
    const i64 weight_accesses = accesses_per_piece(g, policy.weight_width);
    const bool has_masks = g.kernel[0] + g.kernel[1] + g.kernel[2] < 32;
    loop += input_passes * (has_masks ? 3 : 5) + 4 * (input_accesses + weight_accesses - 2);
    if (policy.loader == MmaLoader::sync) {
      loop +=
          input_passes * std::max<i64>(input_accesses, 4) + weight_passes * std::max<i64>(weight_accesses, 4);
    }
  }
  return sums + std::max(loop, for_epilogue);
}

i64 MmaTile::blocks_per_sm(const Target& target) const {
  // Each of an SM's four schedulers has 512 registers a lane for its own warps.
  const i64 by_registers = 4 * (512 / round_up(registers(), 8)) / warps;
  const i64 reserved = target.shared_per_sm - target.shared_per_block;
  return std::min(by_registers, target.shared_per_sm / round_up(shared_bytes() + reserved, 256));
}

double MmaTile::microseconds(const Target& target, const MmaRates& rates) const {
  // All batches up to the next power of two get one tile, so a server compiles few kernels.
  const i64 batch = static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(g.batch)));
  const i64 blocks = ceil_div(batch * volume(g.out), block_m) * channel_tiles();
  const i64 per_sm = ceil_div(blocks, target.sm_count);

  const double step = step_cycles(*this, target, rates);
  const double epilogue = real(block_m * block_n) / rates.results_per_cycle;
  const double busy =
      (real(steps()) * step + epilogue) * (blocks < target.sm_count ? 1 + rates.crowding_penalty : 1);
  // Loads start in the middle of a step. What a block leaves idle, only the others on its SM can use.
  const double late = std::max(0.0, (rates.load_latency + step / 2) / real(stages - 1) - step);
  const double idle = rates.start_and_end_latency + real(steps()) * rates.barrier_latency +
                      rates.latency_per_result * real(block_m * block_n) / real(threads()) +
                      real(std::max<i64>(steps() - stages + 1, 0)) * late;
  const double rounds = real(ceil_div(per_sm, blocks_per_sm(target)));
  const double cycles =
      std::max(real(per_sm) * busy + rates.exposed_share * rounds * idle, rounds * (busy + idle));

  const i64 copied = (policy.repack.input ? g.batch * volume(g.in) * g.in_channels : 0) +
                     (policy.repack.weight ? g.out_channels * g.taps() * g.group_in() : 0);
  const double bytes_per_cycle = rates.memory_bytes_per_cycle * target.sm_count /
                                 (1 + rates.warps_for_half_bandwidth / real(warps * blocks_per_sm(target)));
  const double scaled = cycles * real(g.batch) / real(batch);
  return rates.launch_microseconds +
         (overlapped(scaled, (g.least_bytes() + skipped_bytes(g)) / bytes_per_cycle) +
          2 * real(copied * g.element_bytes()) / bytes_per_cycle) /
             rates.cycles_per_microsecond;
}

}  // namespace kstamp::detail::conv
