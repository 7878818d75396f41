// What a tile of direct_tiled takes of an SM, and a count of the cycles that it runs.
#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/conv/direct_tile.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr double direct_cycles_per_microsecond = 1750;
constexpr double direct_bytes_per_microsecond = 2.8e6;
constexpr double l2_bytes_per_cycle = 32;  // To one SM, while all of them read.
constexpr double loop_instructions = 2;    // For each term.
constexpr double large_thread_tile = 1.1;  // Measured: 8 x 8 sums a thread run this much under their count.
constexpr double direct_load_latency = 900;
constexpr double barrier_latency = 150;   // With the shared loads that must follow it.
constexpr double cluster_latency = 1200;  // Of two barriers, and the reads between them.

/// A thread's turns at a grid of items, as `Deal` in conv/direct_tile.cuh has them.
struct Turns {
  i64 rows, columns;

  i64 items() const { return rows * columns; }
};

Turns deal(i64 threads, i64 rows, i64 columns, i64 width) {
  const i64 across = std::min({width, columns, threads});
  return {ceil_div(rows, threads / across), ceil_div(columns, across)};
}

Turns input_turns(const DirectAccess& a, const DirectTile& t) {
  return deal(t.threads(), t.block_k / t.run, t.block_ow / t.pixel_vector(a), t.threads());
}

i64 weight_transfers(const DirectAccess& a, const DirectTile& t) {
  return deal(t.threads(), t.block_n, t.block_k / t.weight_vector(a),
              std::max<i64>(t.threads() / t.block_n, 4))
      .items();
}

/// Weights of one channel in one shared load.
i64 chunk(const DirectAccess& a, const DirectTile& t) {
  const i64 quad = 16 / a.sum_bytes;
  return t.slices == 1 ? quad : lowest_bit(quad | t.block_k / t.slices);
}

/// A thread's instructions to gather one step. Where runs start at different taps, each works
/// out its own bounds.
double gather_instructions(const DirectAccess& a, const DirectTile& t) {
  const bool same_taps = !a.padded || (a.taps_innermost && t.run % a.taps == 0);
  const double per_access = (a.async ? 1.5 : 2.5) + (!a.padded ? 0 : same_taps ? 0.5 : 1.5);
  const double per_run = (same_taps ? 4 : 16) + real(t.run / t.channel_vector(a)) * per_access;
  return real(input_turns(a, t).items()) * (per_run + (a.async ? 0 : real(t.run)));
}

/// One warp's share of some work: its issue slots, and the cycles for which it holds the SM's one path to L1
/// and shared memory.
struct Effort {
  double issue, memory;

  /// Of a block. The two overlap, though never fully.
  double cycles(i64 warps) const {
    const double issuing = issue * real(ceil_div(warps, 4));
    const double moving = memory * real(warps);
    return std::max(issuing, moving) + 0.25 * std::min(issuing, moving);
  }
};

/// To fill one stage.
Effort load_effort(const Geometry& g, const DirectAccess& a, const DirectTile& t) {
  // A gather touches a line for every 128 bytes between its first lane and its last.
  const i64 accesses = input_turns(a, t).items() * t.run / t.channel_vector(a);
  const double lane_bytes =
      real(g.input.stride[width_axis]) * real(g.stride[2] * t.pixel_vector(a) * g.element_bytes());
  const double lines = 1 + std::clamp(lane_bytes / 4, 1.0, 32.0);
  const double weights = real(weight_transfers(a, t));
  return {gather_instructions(a, t) + weights * (a.flat_weights ? 4 : 16),
          real(accesses) * (lines + real(t.pixel_vector(a) * t.channel_vector(a))) + weights * 10};
}

Effort step_effort(const Geometry& g, const Target& target, const DirectAccess& a, const DirectTile& t) {
  const i64 terms = t.block_k / t.slices;
  const int sm = target.compute_capability;
  const bool fast_f64 = sm == 80 || sm == 90 || sm == 100;
  const double per_product = g.dtype != DType::f64 ? 1 : fast_f64 ? 2 : 64;
  const i64 shared_loads =
      t.thread_n * ceil_div(terms, chunk(a, t)) + terms * ceil_div(t.thread_ow * a.sum_bytes, 16);
  const double shared_cycles =
      std::max(real(shared_loads), real(terms * (t.thread_n + t.thread_ow) * a.sum_bytes) / 8);

  const Effort loads = load_effort(g, a, t);
  return {real(terms) * (real(t.thread_n * t.thread_ow) * per_product + loop_instructions) +
              real(shared_loads) + loads.issue + 30,
          shared_cycles + loads.memory};
}

/// All but the steps: addresses, the parts, the epilogue and the stores.
Effort tile_effort(const DirectAccess& a, const DirectTile& t) {
  const double sums = real(t.thread_n * t.thread_ow);
  const double results = sums / real(t.slices * t.split_k);
  return {200 + 2.5 * sums + results * (24 + 24 / real(t.output_vector(a))),
          (2 * sums + 2 * results * real(t.split_k)) * real(a.sum_bytes) / 4};
}

}  // namespace

i64 DirectTile::shared_bytes(const DirectAccess& a) const {
  const i64 quad = 16 / a.sum_bytes;
  const i64 stage =
      round_up(block_k * block_ow, quad) + block_n * round_up(block_k, quad) + block_n / thread_n * quad;
  const i64 gaps = a.along_channels ? block_ow / std::min(thread_ow, quad) : 4 * block_n / thread_n;
  const i64 part = round_up(block_n * block_ow, quad) + gaps * quad;
  const i64 notes_bytes = 24 + round_up(a.channel_lanes * block_n * a.sum_bytes, 8);
  return std::max(stages * stage, slices * part) * a.sum_bytes + notes_bytes;
}

i64 DirectTile::registers(const Geometry& g, const DirectAccess& a) const {
  const i64 words = a.sum_bytes / 4;
  const auto words_of = [&](i64 elements) { return ceil_div(elements * g.element_bytes(), 4); };
  const Turns inputs = input_turns(a, *this);
  const i64 accesses = inputs.items() * run / channel_vector(a);
  const i64 weights = weight_transfers(a, *this);
  // The sums, 16 bytes of weights for each channel, two terms of inputs, and addresses.
  i64 count = 24 + words * thread_n * thread_ow + 4 * thread_n + 2 * words * thread_ow + 4 * inputs.columns;
  if (!a.async) {
    count += accesses * words_of(pixel_vector(a) * channel_vector(a)) + weights * words_of(weight_vector(a));
  }
  // Offsets that are no constants stay in registers.
  if (g.dynamic) count += 8 + 2 * run;
  if (!a.flat_weights) count += 5 * weights;
  if (a.padded) count += 4 * inputs.items();
  // The epilogue holds a vector of sums and one of each operand, and f64 functions need room of their own.
  const i64 vectors = 1 + a.channel_lanes + std::max<i64>(std::ssize(g.pixel_operands()), 1);
  return std::max(count, std::min<i64>(words * (40 + vectors * output_vector(a)), 200));
}

i64 cheapest_run(const DirectAccess& a, DirectTile t) {
  i64 best = 1;
  double least = 0;
  for (const i64 run : a.runs) {
    if (t.block_k % run != 0) continue;
    t.run = run;
    // Narrow accesses to a channels-last tensor cost far more than their instructions.
    const double cost = gather_instructions(a, t) * real(a.channel_vector / t.channel_vector(a));
    if (run == 1 || cost <= least) {
      best = run;
      least = cost;
    }
  }
  return best;
}

double direct_cost(const Geometry& g, const Target& target, const DirectAccess& a, const DirectTile& t) {
  // Batches up to the same power of two get the same tile, so that a server needs few kernels.
  const double batch = real(static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(g.batch))));
  const double blocks =
      std::ceil(batch * real(volume(g.out)) / real(t.block_ow)) * real(t.channel_tiles(g) * t.split_k);
  // A cluster lies within one GPC, so large ones leave some SMs out; the more so where no SM has room
  // for another block.
  const bool tight = blocks <= target.sm_count || blocks > target.sm_count * real(t.blocks_per_sm - 1);
  const double usable_sms = target.sm_count * (t.split_k <= 2 ? 1 : tight ? 0.91 : 0.96);
  const double per_sm = std::ceil(blocks / usable_sms);
  const double together = std::min(per_sm, real(t.blocks_per_sm));

  // With few warps to choose from, a scheduler waits on shared loads and barriers.
  const i64 warps = ceil_div(t.threads(), 32);
  const double stalls = (1 + 0.3 / (together * real(ceil_div(warps, 4)))) *
                        (t.thread_n * t.thread_ow >= 64 ? large_thread_tile : 1);
  const double steps = real(ceil_div(t.steps(a), t.split_k));
  const double fresh_inputs = real(t.block_ow) * (a.taps_innermost ? 0.5 : 1);
  const double step_bytes = real(t.block_k * g.element_bytes()) * (real(t.block_n) + fresh_inputs);
  const double steps_ahead = a.async ? std::max(real(t.stages) - 1.5, 0.6) : 1;
  const double step =
      std::max({step_effort(g, target, a, t).cycles(warps) * stalls + barrier_latency / together,
                step_bytes / l2_bytes_per_cycle,
                steps > real(a.async ? t.stages : 1) ? direct_load_latency / (steps_ahead * together) : 0});

  // Nothing hides the first loads of an SM's first blocks, nor the end of its last.
  const double first_stages = !a.async ? 1 : steps > real(t.stages) ? real(t.stages - 1) : steps;
  const double first_loads = together * first_stages * load_effort(g, a, t).cycles(warps);
  const double exposed =
      std::max(direct_load_latency + together * step_bytes / l2_bytes_per_cycle, first_loads) +
      (t.split_k > 1 ? cluster_latency : 0);
  const double later_blocks = (per_sm - together) / (together * together);
  const double cycles =
      per_sm * (steps * step + tile_effort(a, t).cycles(warps) * stalls) + exposed * (1 + later_blocks);
  const double compute = cycles / direct_cycles_per_microsecond;
  const double memory = g.least_bytes() / std::max(real(g.batch), 1.0) * batch / direct_bytes_per_microsecond;
  return 1.5 + (std::max(compute, memory) + 0.2 * std::min(compute, memory)) * real(g.batch) / batch;
}

}  // namespace kstamp::detail::conv
